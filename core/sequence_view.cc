#include "core/sequence_view.h"

namespace winnow {

const Sequence& SequenceData::sequence() const {
  if (store)
    std::call_once(copied, [&] {
      const std::lock_guard lock(store->mutex);
      whole.items.assign(store->items.begin(), store->items.begin() + length);
    });
  return whole;
}

SequenceView::SequenceView(const Value& value)
    : data_(static_cast<const SequenceData*>(value.container_.get())) {
  value.expect_kind(ValueKind::kSequence);
}

Value SequenceView::at(int64_t position) const {
  if (!data_->store) return data_->whole.items[position];
  const std::lock_guard lock(data_->store->mutex);
  return data_->store->items[position];
}

Value SequenceView::with_appended(Value item) const {
  if (const auto& store = data_->store) {
    const std::lock_guard lock(store->mutex);
    // Items past this sequence's end belong to a longer one, if there still is another.
    if (store.use_count() == 1) store->items.resize(length());
    if (std::ssize(store->items) == length()) {
      store->items.push_back(std::move(item));
      return first_of(store, length() + 1);
    }
  }
  auto store = new_store();
  store->items.push_back(std::move(item));
  return first_of(std::move(store), length() + 1);
}

Value SequenceView::without_last() const {
  if (!data_->store) return first_of(new_store(), length() - 1);
  return first_of(data_->store, length() - 1);
}

std::shared_ptr<SequenceData::Store> SequenceView::new_store() const {
  auto store = std::make_shared<SequenceData::Store>();
  store->items = data_->sequence().items;
  return store;
}

Value SequenceView::first_of(std::shared_ptr<SequenceData::Store> store, int64_t length) const {
  auto data = std::make_shared<SequenceData>();
  data->store = std::move(store);
  data->length = length;
  data->whole.element_type = element_type();
  Value value;
  value.kind_ = ValueKind::kSequence;
  value.container_ = std::move(data);
  return value;
}

}  // namespace winnow
