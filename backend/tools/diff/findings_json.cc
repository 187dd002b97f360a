#include <nlohmann/json.hpp>

#include "backend/tools/diff/findings.h"

namespace winnow::diff {
namespace {

using Json = nlohmann::json;

Json json_of(const Errors& errors) {
  return {{"absolute", errors.absolute}, {"relative", errors.relative}, {"ulps", errors.ulps}};
}

Json json_of(const Tolerance& tolerance) {
  return {{"atol", tolerance.absolute}, {"rtol", tolerance.relative}};
}

Json json_of(const Element& element) {
  return {{"index", element.index},
          {"expected", element.expected},
          {"actual", element.actual},
          {"errors", json_of(element.errors)}};
}

Json json_of(const Finding& finding) {
  const Difference& difference = finding.difference;
  Json json = {{"node", finding.node},
               {"op", finding.op},
               {"sources", finding.sources},
               {"value", finding.value},
               {"passed", difference.passed()},
               {"elements", difference.elements},
               {"unequal", difference.unequal},
               {"failing", difference.failing},
               {"tolerance", difference.tolerance ? json_of(*difference.tolerance) : Json()}};
  if (!finding.compared) json["compared"] = false;
  if (finding.place) json["place"] = place_key(*finding.place);
  if (finding.execution > 0) json["visit"] = finding.execution + 1;
  if (!difference.problem.empty()) json["problem"] = difference.problem;
  if (!finding.note.empty()) json["note"] = finding.note;
  if (difference.first) json["first"] = json_of(*difference.first);
  if (difference.unequal > 0 && difference.histogram != decltype(difference.histogram){}) {
    json["largest"] = json_of(difference.largest);
    json["ulp_histogram"] = difference.histogram;
    json["least_tolerance"] = json_of(Tolerance{round_up_tolerance(difference.least.relative),
                                                round_up_tolerance(difference.least.absolute)});
  }
  if (finding.fp64)
    json["fp64_error"] = {{"expected", finding.fp64->expected}, {"actual", finding.fp64->actual}};
  return json;
}

Json json_of(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) list.push_back(json_of(finding));
  return list;
}

Json json_of(const Check& check) {
  Json json = {{"passed", check.passed},
               {"first_difference", check.first ? json_of(*check.first) : Json()},
               {"nodes", json_of(check.nodes)},
               {"outputs", json_of(check.outputs)}};
  if (!check.error.empty()) json["error"] = check.error;
  if (!check.note.empty()) json["note"] = check.note;
  return json;
}

Json json_of(const DataSetReport& data) {
  Json json = {{"name", data.name},
               {"passed", data.passed()},
               {"gpu_nodes", data.gpu_nodes},
               {"cpu_nodes", data.cpu_nodes},
               {"host_nodes", data.host_nodes}};
  for (const CheckKind& kind : kChecks)
    if (data.*kind.check) json[kind.key] = json_of(*(data.*kind.check));
  json["plan"]["launches"] = data.plan_stats.launches;
  json["plan"]["cuda_graph"] = data.plan_stats.cuda_graph;
  return json;
}

}  // namespace

std::string as_json(const Report& report) {
  Json json = {{"passed", report.passed()},
               {"device", report.device},
               {"gpu_nodes", report.gpu_nodes()},
               {"ulp_bins", kUlpBins},
               {"data_sets", Json::array()}};
  if (!report.vacuity().empty()) json["error"] = report.vacuity();
  for (const DataSetReport& data : report.data_sets) json["data_sets"].push_back(json_of(data));
  // A model's names need not be valid UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace winnow::diff
