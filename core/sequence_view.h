// Sequences as their ops see them. One that is made by appending shares the earlier items, so that
// a loop which collects n of them takes time in proportion to n, whoever else holds the sequence.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "winnow/value.h"

namespace winnow {

// What a Value of kind kSequence holds: `whole`, or else the first `length` items of `store`.
struct SequenceData {
  struct Store {
    std::mutex mutex;
    std::vector<Value> items;
  };

  std::shared_ptr<Store> store;
  int64_t length = 0;

  // With a store, the items are copied here when Value::sequence() is first called.
  mutable Sequence whole;
  mutable std::once_flag copied;

  const Sequence& sequence() const;
};

// The value must outlive the view.
class SequenceView {
 public:
  // Throws InvalidArgument on a value of another kind.
  explicit SequenceView(const Value& value);

  DType element_type() const { return data_->whole.element_type; }
  int64_t length() const { return data_->length; }
  Value at(int64_t position) const;

  Value with_appended(Value item) const;
  Value without_last() const;

 private:
  std::shared_ptr<SequenceData::Store> new_store() const;
  Value first_of(std::shared_ptr<SequenceData::Store> store, int64_t length) const;

  const SequenceData* data_;
};

}  // namespace winnow
