#include "winnow/device_scope.h"
#include "winnow/error.h"

namespace winnow {
namespace {

[[noreturn]] void refuse() {
  throw DeviceError("no GPU can be used: this build of winnow has no CUDA");
}

}  // namespace

DeviceScope::DeviceScope(int device) : device_(device) { refuse(); }
DeviceScope::DeviceScope(int device, std::nothrow_t) noexcept : device_(device), usable_(false) {}
DeviceScope::~DeviceScope() = default;
void DeviceScope::wait_for_device() const { refuse(); }

}  // namespace winnow
