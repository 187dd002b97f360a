// The share of the machine that this process may use, which in a container is less than all of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace winnow {

struct CgroupLimits {
  std::optional<std::int64_t> memory_bytes;
  std::optional<double> cores;  // CPU time for each second.
};

// The tightest limits of the process's control groups and their ancestors, of version 1 or 2.
// `process` is its folder in /proc.
CgroupLimits read_cgroup_limits(const std::string& process = "/proc/self");

// The cores in the affinity mask, or the CPU quota, rounded up, where that is less.
int usable_cores();

// The machine's memory in bytes, or the control groups' limit where that is less.
std::int64_t usable_memory();

}  // namespace winnow
