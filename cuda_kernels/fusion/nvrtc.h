// Turns generated source into code for a card, with NVRTC, which loads on first use.
#pragma once

#include <string>
#include <vector>

namespace winnow {

struct KernelImage {
  std::string cubin;  // Empty for a card that is newer than NVRTC.
  std::string ptx;    // For the driver to translate, where the cubin does not serve.
};

class Nvrtc {
 public:
  explicit Nvrtc(int compute_capability);

  // If not empty, why nothing can be compiled for the card.
  const std::string& failure() const { return failure_; }

  // All that decides an image besides its source: the compiler, its options and the headers.
  const std::string& identity() const { return identity_; }

  // Throws DeviceError, with the compiler's message. Thread-safe.
  KernelImage compile(const std::string& source) const;

 private:
  std::string failure_;
  std::string identity_;
  std::vector<std::string> options_;
};

}  // namespace winnow
