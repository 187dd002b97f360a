#pragma once

#include "cli/options.h"

namespace winnow::cli {

struct PlanCommand {
  CommonOptions common;
  ModelOptions model;
  bool nodes = false;
  bool json = false;
  bool dot = false;

  ExitCode execute() const;
};

const char* place_name(Place place);

std::string plan_summary(const Plan& plan);
std::string plan_as_json(const Plan& plan);
std::string plan_as_dot(const Plan& plan);

}  // namespace winnow::cli
