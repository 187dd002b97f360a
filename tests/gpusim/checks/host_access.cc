// Turns the host's touching of protected pinned pages, or of device addresses, into reports.
#include <sys/mman.h>

#include <csignal>

#include "tests/gpusim/checks/stream_order.h"
#include "tests/gpusim/report.h"
#include "tests/gpusim/runtime/contexts.h"

namespace gpusim {
namespace {

struct sigaction previous_action;

bool was_write([[maybe_unused]] const void* context) {
#ifdef __x86_64__
  constexpr int kWriteFlag = 2;  // In the page fault's error code.
  return static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & kWriteFlag;
#else
  return false;
#endif
}

// Makes the interrupted thread raise SIGTRAP after each instruction, or stops that.
void set_stepping([[maybe_unused]] void* context, [[maybe_unused]] bool on) {
#ifdef __x86_64__
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = on ? flags | kTrapFlag : flags & ~kTrapFlag;
#endif
}

using SignalHandler = void (*)(int, siginfo_t*, void*);

struct sigaction install(int number, SignalHandler handler) {
  struct sigaction ours{};
  struct sigaction replaced{};
  ours.sa_sigaction = handler;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(number, &ours, &replaced);
  return replaced;
}

thread_local uint64_t opened_page = 0;

void after_step(int, siginfo_t*, void* context) {
  set_stepping(context, false);
  const std::lock_guard lock(simulator_mutex());
  if (Allocation* allocation = memory().find(opened_page)) stream_order().guard(*allocation);
}

void on_segmentation_fault(int number, siginfo_t* info, void* context) {
  const auto address = reinterpret_cast<uint64_t>(info->si_addr);
  if (Memory::is_device_address(address)) {
    fault(format("the host dereferenced the device address %#lx", address));
  }
  if (is_forked_child() && memory().find(address) != nullptr) {
    fault(format("a forked child touched its parent's pinned memory at %#lx", address));
  }
  const std::lock_guard lock(simulator_mutex());
  const uint64_t page = address / kPageBytes * kPageBytes;
  Allocation* allocation = memory().find(page);
  if (allocation == nullptr || !allocation->on_host()) {
    if (const char* cause = memory().freed_by(address)) {
      fault(format("use after free: the host touched %#lx after %s", address, cause));
    }
    sigaction(number, &previous_action, nullptr);  // Not ours: fault again, into the old handler.
    return;
  }
  stream_order().check_host_access(*allocation, address, was_write(context));
  // The access only shares a page with bytes in flight, so the page opens for one instruction.
  // That is slow: once the allocation's steps are spent, the page stays open.
  mprotect(reinterpret_cast<void*>(page), kPageBytes, PROT_READ | PROT_WRITE);
  if (allocation->host_steps_left == 0) return;
  --allocation->host_steps_left;
  opened_page = page;
  install(SIGTRAP, after_step);
  set_stepping(context, true);
}

}  // namespace

void watch_host_accesses() {
  // The program may have put in a handler of its own since the last call.
  const struct sigaction replaced = install(SIGSEGV, on_segmentation_fault);
  if (replaced.sa_sigaction != on_segmentation_fault) previous_action = replaced;
}

}  // namespace gpusim
