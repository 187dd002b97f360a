#include "backend/session/initializer_feeds.h"

#include <algorithm>

#include "backend/session/engine.h"

namespace winnow {
namespace {

// Each has its own copy of the weights that were folded, packed or uploaded.
constexpr std::size_t kMaxVariants = 4;

}  // namespace

InitializerFeeds::InitializerFeeds(FoldedInputs folded, std::shared_ptr<Engine> own)
    : load_again_(std::move(folded.load_again)), own_(std::move(own)) {
  for (const Port& port : folded.ports) {
    ports_.push_back({port.name, port.type, false});
    names_.insert(port.name);
  }
}

std::shared_ptr<Engine> InitializerFeeds::engine_overriding(std::vector<std::string> fed) {
  std::ranges::sort(fed);
  const auto variants = variants_.lock();
  if (const auto found = std::ranges::find(*variants, fed, &Variant::fed);
      found != variants->end()) {
    variants->splice(variants->begin(), *variants, found);
    return found->engine;
  }
  if (variants->size() == kMaxVariants) variants->pop_back();
  SessionOptions options = own_->options();
  options.overridable.insert(options.overridable.end(), fed.begin(), fed.end());
  variants->push_front(
      {std::move(fed), std::make_shared<Engine>(load_again_, options, own_.get())});
  return variants->front().engine;
}

std::vector<std::shared_ptr<Engine>> InitializerFeeds::further_engines() {
  std::vector<std::shared_ptr<Engine>> engines;
  const auto variants = variants_.lock();
  for (const Variant& variant : *variants) engines.push_back(variant.engine);
  return engines;
}

void InitializerFeeds::forget_engines() {
  std::list<Variant> dropped;
  dropped.swap(*variants_.lock());
}

}  // namespace winnow
