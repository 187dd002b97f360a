#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/function_ref.h"

namespace winnow {

// The handles of cuBLAS and its like on one GPU. A handle serves one host thread at a time, and
// each call names its own stream and workspace. So there are only as many sets of them as there
// have been calls at once, however many sessions and streams there are. Thread-safe.
class LibraryHandles {
 public:
  using Set = std::map<std::string, std::shared_ptr<void>, std::less<>>;

  void lend(FunctionRef<void(Set&)> call);

 private:
  std::mutex mutex_;
  std::list<Set> idle_;
};

}  // namespace winnow
