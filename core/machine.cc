#include "core/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

namespace winnow {
namespace {

// The numbers at the start of a file. "max", which means no limit, ends them.
std::vector<std::int64_t> read_numbers(const std::string& path) {
  std::ifstream file(path);
  return {std::istream_iterator<std::int64_t>(file), {}};
}

template <typename T>
void tighten(std::optional<T>& limit, T bound) {
  if (bound > 0) limit = std::min(limit.value_or(bound), bound);
}

// A folder has only the files of its own version and controllers.
void apply_group(const std::string& folder, CgroupLimits& limits) {
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"})
    for (const std::int64_t bytes : read_numbers(folder + name))
      tighten(limits.memory_bytes, bytes);
  std::vector<std::int64_t> quota_and_period;
  for (const char* name : {"/cpu.max", "/cpu.cfs_quota_us", "/cpu.cfs_period_us"})
    std::ranges::copy(read_numbers(folder + name), std::back_inserter(quota_and_period));
  if (quota_and_period.size() == 2 && quota_and_period[1] > 0)
    tighten(limits.cores,
            static_cast<double>(quota_and_period[0]) / static_cast<double>(quota_and_period[1]));
}

// mountinfo writes a space as \040.
std::string unescape(std::string text) {
  for (std::size_t at = 0; (at = text.find('\\', at)) != std::string::npos; ++at) {
    const std::string digits = text.substr(at + 1, 3);
    text.replace(at, 4, 1, static_cast<char>(std::strtol(digits.c_str(), nullptr, 8)));
  }
  return text;
}

struct Mount {
  std::string group;  // The one at its root, which in a container is the container's own.
  std::string folder;
  std::string controllers;  // As ",rw,cpu,cpuacct,". Empty for version 2.
};

std::vector<Mount> cgroup_mounts(const std::string& process) {
  std::vector<Mount> mounts;
  std::ifstream file(process + "/mountinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    std::istringstream fields(line);
    std::string unused, group, folder;
    fields >> unused >> unused >> unused >> group >> folder;
    const bool unified = line.find(" - cgroup2 ") != std::string::npos;
    mounts.push_back({group == "/" ? "" : unescape(group), unescape(folder),
                      unified ? "" : ',' + line.substr(line.rfind(' ') + 1) + ','});
  }
  return mounts;
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& process) {
  CgroupLimits limits;
  const std::vector<Mount> mounts = cgroup_mounts(process);
  std::ifstream file(process + "/cgroup");
  for (std::string id, controllers, group; std::getline(file, id, ':') &&
                                           std::getline(file, controllers, ':') &&
                                           std::getline(file, group);) {
    for (const Mount& mount : mounts) {
      const bool same_hierarchy =
          controllers.empty()
              ? mount.controllers.empty()
              : mount.controllers.find(',' + controllers + ',') != std::string::npos;
      if (!same_hierarchy || !(group + '/').starts_with(mount.group + '/')) continue;
      for (std::string below = group.substr(mount.group.size()); below.starts_with('/');
           below.erase(below.rfind('/')))
        apply_group(mount.folder + below, limits);
      apply_group(mount.folder, limits);
    }
  }
  return limits;
}

int usable_cores() {
  std::array<cpu_set_t, 8> mask{};  // One holds 1,024 cores, and Linux takes up to 8,192.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  const double cores = CPU_COUNT_S(sizeof(mask), mask.data());
  return static_cast<int>(std::ceil(std::min(cores, read_cgroup_limits().cores.value_or(cores))));
}

std::int64_t usable_memory() {
  const std::int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(installed, read_cgroup_limits().memory_bytes.value_or(installed));
}

}  // namespace winnow
