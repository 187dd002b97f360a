#pragma once

#include <map>
#include <set>
#include <string>

#include "winnow/tensor.h"

namespace winnow::benchmarks {

// Words such as "TopK data=4x1000 k=5 tune.topk_busy_blocks=8". A parameter's last value wins.
// Every method throws std::invalid_argument on a value that is missing or malformed.
class Spec {
 public:
  explicit Spec(const std::string& words);

  const std::string& family() const { return family_; }
  const std::map<std::string, std::int64_t>& tuning() const { return tuning_; }

  // Without a fallback the parameter is required.
  std::string word(const std::string& name, const char* fallback = nullptr);
  Extents integers(const std::string& name, const char* fallback = nullptr);
  std::int64_t integer(const std::string& name, const char* fallback = nullptr);
  std::int64_t count(const std::string& name, const char* fallback = nullptr);  // At least 1.
  Extents shape(const std::string& name);                                       // Likewise.
  float real(const std::string& name, const char* fallback = nullptr);

  // The family and every parameter, fallbacks included. Throws if one was never asked for.
  std::string resolved() const;

 private:
  std::string family_;
  std::map<std::string, std::string> values_;
  std::map<std::string, std::int64_t> tuning_;
  std::set<std::string> asked_;
};

}  // namespace winnow::benchmarks
