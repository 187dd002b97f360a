// Control groups as systemd, Docker and Kubernetes lay them out, in a folder of the test's own.
#include "core/machine.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "core/thread_pool.h"

namespace winnow {
namespace {

namespace fs = std::filesystem;

class Cgroups : public testing::Test {
 protected:
  ~Cgroups() override { fs::remove_all(root_); }

  void write(const std::string& path, const std::string& line) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path, std::ios::app) << line << '\n';
  }

  void mount(const std::string& group, const std::string& folder, const std::string& kind) const {
    write("mountinfo", fmt::format("30 20 0:26 {} {}/{} rw,nosuid shared:4 - {}", group,
                                   root_.string(), folder, kind));
  }

  CgroupLimits limits() const { return read_cgroup_limits(root_); }

 private:
  fs::path root_ = fs::path(testing::TempDir()) / fmt::format("winnow-cgroups-{}", getpid());
};

TEST_F(Cgroups, Version2TakesTheTightestAncestor) {
  mount("/", "my\\040groups", "cgroup2 cgroup2 rw");
  write("cgroup", "0::/pods/pod:1/app");
  write("my groups/pods/memory.max", "8000");
  write("my groups/pods/cpu.max", "150000 100000");
  write("my groups/pods/pod:1/memory.max", "3000");
  write("my groups/pods/pod:1/cpu.max", "400000 100000");
  write("my groups/pods/pod:1/app/memory.max", "max");
  write("my groups/pods/pod:1/app/cpu.max", "max 100000");
  write("my groups/pods/other/memory.max", "1");
  EXPECT_EQ(limits().memory_bytes, 3000);
  EXPECT_EQ(limits().cores, 1.5);
}

TEST_F(Cgroups, Version2InANamespaceHasItsLimitsAtTheRoot) {
  mount("/", "groups", "cgroup2 cgroup2 rw,nsdelegate");
  write("cgroup", "0::/");
  write("groups/memory.max", "5000");
  write("groups/cpu.max", "max 100000");
  EXPECT_EQ(limits().memory_bytes, 5000);
  EXPECT_EQ(limits().cores, std::nullopt);
}

TEST_F(Cgroups, Version1MountsAContainersOwnGroups) {
  mount("/docker/1f", "memory", "cgroup cgroup rw,memory");
  mount("/", "cpu", "cgroup cgroup rw,cpu,cpuacct");
  write("cgroup", "5:cpuset:/other\n4:memory:/docker/1f/worker\n3:cpu,cpuacct:/a/b\n0::/");
  write("memory/memory.limit_in_bytes", "9223372036854771712");
  write("memory/worker/memory.limit_in_bytes", "7000");
  for (const auto& [group, quota] : {std::pair("a", "50000"), {"a/b", "-1"}, {"other", "1000"}}) {
    write(fmt::format("cpu/{}/cpu.cfs_quota_us", group), quota);
    write(fmt::format("cpu/{}/cpu.cfs_period_us", group), "100000");
  }
  EXPECT_EQ(limits().memory_bytes, 7000);
  EXPECT_EQ(limits().cores, 0.5);
}

TEST_F(Cgroups, WithoutAnyThereIsNoLimit) {
  EXPECT_EQ(limits().memory_bytes, std::nullopt);
  EXPECT_EQ(limits().cores, std::nullopt);
}

TEST(ThreadPool, HasOneThreadByDefaultWhereOneCoreIsAllowed) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(ThreadPool(0).size(), 1);
  }).join();
}

}  // namespace
}  // namespace winnow
