#include "benchmarks/harness/spec.h"

#include <charconv>
#include <sstream>
#include <stdexcept>

namespace winnow::benchmarks {
namespace {

constexpr std::string_view kTuningPrefix = "tune.";

template <typename Number>
Number parse(const std::string& name, const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    throw std::invalid_argument(name + ": '" + text + "' is not a number");
  return number;
}

std::int64_t positive(const std::string& name, std::int64_t value) {
  if (value < 1) throw std::invalid_argument(name + " must be at least 1");
  return value;
}

}  // namespace

Spec::Spec(const std::string& words) {
  std::istringstream stream(words);
  for (std::string word; stream >> word;) {
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals), value = word.substr(equals + 1);
    if (equals == std::string::npos) {
      if (!family_.empty()) throw std::invalid_argument("'" + word + "' is not NAME=VALUE");
      family_ = word;
    } else if (name.starts_with(kTuningPrefix)) {
      tuning_[name.substr(kTuningPrefix.size())] = parse<std::int64_t>(name, value);
    } else {
      values_[name] = value;
    }
  }
}

std::string Spec::word(const std::string& name, const char* fallback) {
  if (fallback != nullptr) values_.emplace(name, fallback);
  if (!values_.contains(name)) throw std::invalid_argument(family_ + " needs " + name);
  asked_.insert(name);
  return values_[name];
}

Extents Spec::integers(const std::string& name, const char* fallback) {
  Extents numbers;
  std::istringstream stream(word(name, fallback));
  for (std::string part; std::getline(stream, part, 'x');)
    numbers.push_back(parse<std::int64_t>(name, part));
  return numbers;
}

std::int64_t Spec::integer(const std::string& name, const char* fallback) {
  return parse<std::int64_t>(name, word(name, fallback));
}

std::int64_t Spec::count(const std::string& name, const char* fallback) {
  return positive(name, integer(name, fallback));
}

Extents Spec::shape(const std::string& name) {
  const Extents extents = integers(name);
  for (const std::int64_t length : extents) positive("each length of " + name, length);
  return extents;
}

float Spec::real(const std::string& name, const char* fallback) {
  return parse<float>(name, word(name, fallback));
}

std::string Spec::resolved() const {
  std::string words = family_;
  for (const auto& [name, value] : values_) {
    if (!asked_.contains(name)) throw std::invalid_argument(family_ + " has no parameter " + name);
    words += " " + name + "=" + value;
  }
  return words;
}

}  // namespace winnow::benchmarks
