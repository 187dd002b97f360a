#include "tests/gpusim/runtime/user_objects.h"

#include <algorithm>
#include <chrono>
#include <climits>
#include <future>
#include <list>
#include <thread>
#include <utility>

#include "tests/gpusim/runtime/streams.h"

namespace gpusim {
namespace {

// CUDA does not wait for a destructor at all. Waiting makes tests repeatable, and giving up lets a
// destructor take a lock that the caller holds.
constexpr std::chrono::seconds kDestructorPatience{1};

struct Entry {
  std::weak_ptr<UserObject> object;
  References callers;
};

struct State {
  Handles<cudaUserObject_t, Entry> entries;
  std::list<std::pair<Clock, References>> in_flight;
  std::vector<cudaHostNodeParams> due;
};

State& state() { return immortal<State>(); }

void require_count(unsigned count) { require(count != 0 && count <= INT_MAX); }

void add(References& owner, cudaUserObject_t handle, unsigned count) {
  require_count(count);
  owner.insert(owner.end(), count, state().entries[handle].object.lock());
}

void release(References& owner, cudaUserObject_t handle, unsigned count) {
  require_count(count);
  const std::shared_ptr<UserObject> object = state().entries[handle].object.lock();
  for (; count != 0; --count) {
    const auto found = std::find(owner.begin(), owner.end(), object);
    if (found == owner.end())
      fault(format("%s: it releases a reference that it does not own", current_call()));
    owner.erase(found);
  }
}

}  // namespace

struct UserObject {
  ~UserObject() {
    state().due.push_back(destructor);
    state().entries.remove(handle);
  }

  cudaUserObject_t handle = nullptr;
  cudaHostNodeParams destructor{};
};

void hold_until(const Clock& end, const References& references) {
  if (!references.empty()) state().in_flight.emplace_back(end, references);
}

void run_due_destructors() {
  std::vector<cudaHostNodeParams> due;
  {
    const std::lock_guard lock(simulator_mutex());
    state().in_flight.remove_if(
        [](const auto& launch) { return stream_order().host_follows(launch.first); });
    due.swap(state().due);
  }
  if (due.empty()) return;
  std::packaged_task<void()> run_all([due = std::move(due)] {
    for (const auto& [function, data] : due) run_host_function(function, data);
  });
  const std::future<void> done = run_all.get_future();
  std::thread(std::move(run_all)).detach();
  done.wait_for(kDestructorPatience);
}

GPUSIM_EXPORT cudaError_t cudaUserObjectCreate(cudaUserObject_t* handle, void* data,
                                               cudaHostFn_t destroy, unsigned count,
                                               unsigned flags) {
  return api(__func__, [&] {
    require(handle != nullptr && destroy != nullptr && flags == cudaUserObjectNoDestructorSync);
    require_count(count);
    const auto object = std::make_shared<UserObject>();
    object->destructor = {destroy, data};
    object->handle = *handle = state().entries.add(std::make_shared<Entry>(Entry{object}));
    add(state().entries[*handle].callers, *handle, count);
  });
}

GPUSIM_EXPORT cudaError_t cudaUserObjectRetain(cudaUserObject_t handle, unsigned count) {
  return api(__func__, [&] { add(state().entries[handle].callers, handle, count); });
}

GPUSIM_EXPORT cudaError_t cudaUserObjectRelease(cudaUserObject_t handle, unsigned count) {
  return infallible_api(__func__, [&] { release(state().entries[handle].callers, handle, count); });
}

GPUSIM_EXPORT cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t handle,
                                                    unsigned count, unsigned flags) {
  return api(__func__, [&] {
    require(flags == 0 || flags == cudaGraphUserObjectMove);
    add(graphs()[graph].references, handle, count);
    if (flags == cudaGraphUserObjectMove) release(state().entries[handle].callers, handle, count);
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphReleaseUserObject(cudaGraph_t graph, cudaUserObject_t handle,
                                                     unsigned count) {
  return infallible_api(__func__, [&] { release(graphs()[graph].references, handle, count); });
}

}  // namespace gpusim
