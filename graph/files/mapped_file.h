#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace winnow {

// A regular file mapped into memory. Copies share the mapping.
class MappedFile {
 public:
  // Throws InvalidArgument, with a message that leaves the path to the caller.
  explicit MappedFile(const std::string& path);

  std::string_view bytes() const { return {static_cast<const char*>(mapping_.get()), size_}; }
  const std::shared_ptr<void>& owner() const { return mapping_; }

  // Gives back the memory of the first `bytes`. They stay readable.
  void evict(std::size_t bytes) const;

 private:
  std::shared_ptr<void> mapping_;
  std::size_t size_ = 0;
};

// Throws InvalidArgument naming the format, if `bytes` start like a file that people often pass
// for a model or a tensor, such as a Git LFS pointer.
void refuse_lookalikes(std::string_view bytes);

}  // namespace winnow
