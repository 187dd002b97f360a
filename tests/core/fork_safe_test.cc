#include "core/fork_safe.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <latch>
#include <thread>

namespace winnow {
namespace {

// What a forked child reads, or -1 if it hangs.
int read_in_child(ForkSafe<int>& number) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(*number.lock());
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST(ForkSafe, AChildKeepsTheValueUnlessItWasLocked) {
  ForkSafe<int> number;
  *number.lock() = 7;
  EXPECT_EQ(read_in_child(number), 7);

  std::latch locked(1), forked(1);
  const std::jthread holder([&] {
    const auto held = number.lock();
    locked.count_down();
    forked.wait();
  });
  locked.wait();
  EXPECT_EQ(read_in_child(number), 0);
  forked.count_down();
  EXPECT_EQ(*number.lock(), 7);
}

}  // namespace
}  // namespace winnow
