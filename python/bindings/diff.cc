#include "winnow/diff.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/cuda.h"
#include "python/bindings/run_control.h"
#include "python/bindings/session.h"
#include "python/bindings/values.h"
#include "winnow/random_inputs.h"

namespace winnow::python {
namespace {

using namespace nb::literals;

using Names = std::vector<std::string>;
using Tolerances = std::map<std::string, double>;

void construct(Differ* self, const nb::bytes& source, nb::handle folder, const nb::dict& session,
               const Tolerances& absolute, const Tolerances& relative, const Names& ignore,
               const Names& detections, double min_iou, bool fp64) {
  const Differ::Open open = opener(source, folder);
  const SessionOptions options = to_session_options(session);
  new (self) Differ(without_gil([&] {
    return Differ(open, options, {absolute, relative, ignore, detections, min_iou, fp64});
  }));
}

nb::dict draw(const Differ& differ, std::uint64_t seed, const decltype(DrawOptions::shapes)& shapes,
              const decltype(DrawOptions::ranges)& ranges, const nb::dict& like,
              RunControl* control) {
  DrawOptions options{seed, shapes, ranges, to_inputs(like, differ.session().inputs())};
  std::vector<NamedValue> inputs;
  RunControl::Scope(control).call([&](const RunOptions& run) {
    options.run = run;
    inputs = random_inputs(differ.session(), options);
  });
  nb::dict feeds;
  for (const auto& [name, value] : inputs) feeds[to_str(name)] = to_python(value);
  return feeds;
}

void compare(Differ& differ, const std::string& name, const nb::dict& feeds,
             const std::optional<nb::dict>& against, RunControl* control) {
  DiffData data{name, to_inputs(feeds, differ.session().inputs())};
  if (against) data.against = to_inputs(*against, differ.session().outputs());
  RunControl::Scope(control).call([&](const RunOptions& run) { differ.compare(data, run); });
}

nb::list output_names(const Differ& differ) {
  nb::list names;
  for (const PortInfo& port : differ.session().outputs()) names.append(to_str(port.name));
  return names;
}

}  // namespace

void bind_diff(nb::module_& module) {
  nb::class_<Differ>(module, "Differ")
      .def("__init__", construct, "source"_a, "folder"_a.none(), "options"_a, "atol"_a, "rtol"_a,
           "ignore"_a, "detections"_a, "iou"_a, "fp64"_a)
      .def("output_names", output_names)
      .def("draw", draw, "seed"_a, "shapes"_a, "ranges"_a, "like"_a, "control"_a.none())
      .def("compare", compare, "name"_a, "feeds"_a, "against"_a.none(), "control"_a.none())
      .def("text", [](const Differ& self) { return self.report(DiffFormat::kText); })
      .def("json", [](const Differ& self) { return self.report(DiffFormat::kJson); })
      .def("junit", [](const Differ& self) { return self.report(DiffFormat::kJunit); })
      .def("write_repro", [](const Differ& self, nb::handle folder) {
        const std::optional<std::string> done = self.write_repro(to_path(folder));
        return done ? nb::object(readable(*done)) : nb::none();
      });
}

}  // namespace winnow::python
