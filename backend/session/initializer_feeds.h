#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/fork_safe.h"
#include "graph/load/load.h"
#include "winnow/session.h"

namespace winnow {

// A model may list an initializer as an input too. It is folded, since most callers never feed it,
// so a run that does goes to a further engine, in which those initializers are overridable.
class InitializerFeeds {
 public:
  InitializerFeeds(FoldedInputs folded, std::shared_ptr<Engine> own);

  const std::vector<PortInfo>& ports() const { return ports_; }

  // The engine for inputs of these names.
  template <typename Inputs, typename Name>
  std::shared_ptr<Engine> engine_for(const Inputs& inputs, Name name_of) {
    if (ports_.empty()) return own_;
    std::vector<std::string> fed;
    for (const auto& input : inputs)
      if (const std::string& name = std::invoke(name_of, input); names_.contains(name))
        fed.push_back(name);
    return fed.empty() ? own_ : engine_overriding(std::move(fed));
  }

  std::vector<std::shared_ptr<Engine>> further_engines();
  void forget_engines();

 private:
  struct Variant {
    std::vector<std::string> fed;  // Sorted.
    std::shared_ptr<Engine> engine;
  };

  std::shared_ptr<Engine> engine_overriding(std::vector<std::string> fed);

  std::function<Model(const LoadOptions&)> load_again_;
  std::shared_ptr<Engine> own_;
  std::vector<PortInfo> ports_;
  std::unordered_set<std::string> names_;
  ForkSafe<std::list<Variant>> variants_;  // The most recently used first.
};

}  // namespace winnow
