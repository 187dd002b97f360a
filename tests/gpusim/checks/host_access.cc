// Turns the host's touching of protected pinned pages, or of device addresses, into reports.
#include <sys/mman.h>

#include <csignal>

#include "tests/gpusim/checks/stream_order.h"
#include "tests/gpusim/report.h"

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

void on_segmentation_fault(int number, siginfo_t* info, void* context) {
  const auto address = reinterpret_cast<uint64_t>(info->si_addr);
  if (Memory::is_device_address(address)) {
    fault(format("the host dereferenced the device address %#lx", address));
  }
  const std::lock_guard lock(simulator_mutex());
  const uint64_t page = address / kPageBytes * kPageBytes;
  const Allocation* allocation = memory().find(page);
  if (allocation == nullptr || !allocation->on_host()) {
    sigaction(number, &previous_action, nullptr);  // Not ours: fault again, into the old handler.
    return;
  }
  stream_order().check_host_access(*allocation, address, was_write(context));
  // The access only shares a page with bytes in flight. That page now goes unwatched.
  mprotect(reinterpret_cast<void*>(page), kPageBytes, PROT_READ | PROT_WRITE);
}

}  // namespace

void watch_host_accesses() {
  // The program may have put in a handler of its own since the last call.
  struct sigaction ours{};
  struct sigaction replaced{};
  ours.sa_sigaction = on_segmentation_fault;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &ours, &replaced);
  if (replaced.sa_sigaction != on_segmentation_fault) previous_action = replaced;
}

}  // namespace gpusim
