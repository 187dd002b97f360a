#include "python/bindings/run_control.h"

#include <nanobind/stl/optional.h>
#include <pthread.h>

#include <csignal>

#include "python/bindings/values.h"

namespace winnow::python {
namespace {

using namespace nb::literals;

// A signal handler can reach nothing but globals. Only the main thread's run uses these.
pthread_t main_thread;
std::atomic<std::atomic<bool>*> stop_on_interrupt = nullptr;
std::atomic<bool> interrupted = false;
struct sigaction program_handler;

void on_interrupt(int /*signal*/) {
  interrupted = true;
  if (std::atomic<bool>* stop = stop_on_interrupt) *stop = true;
}

// Python's own handler only leaves a note for the interpreter, which a run never returns to. This
// stands in for it, and passes the signal on afterwards.
class InterruptWatch {
 public:
  explicit InterruptWatch(std::atomic<bool>& stop) {
    interrupted = false;
    stop_on_interrupt = &stop;
    struct sigaction watching{};
    watching.sa_handler = on_interrupt;
    sigaction(SIGINT, &watching, &program_handler);
  }
  ~InterruptWatch() {
    sigaction(SIGINT, &program_handler, nullptr);
    stop_on_interrupt = nullptr;
    if (interrupted) std::raise(SIGINT);
  }
};

void set_timeout_from(RunControl& control, nb::handle given) {
  std::optional<double> seconds;
  if (!nb::try_cast(given, seconds)) refuse_arguments("seconds or None as the timeout");
  control.set_timeout(seconds);
}

// The thread that forks becomes the child's main thread, and the run that was watched is gone.
void after_fork() {
  main_thread = pthread_self();
  if (stop_on_interrupt.exchange(nullptr) != nullptr) sigaction(SIGINT, &program_handler, nullptr);
}

}  // namespace

RunControl::Scope::Scope(RunControl* control) : control_(control), options_{.cancel = &stop_} {
  if (control == nullptr) return;
  stop_ = control->terminate_;
  control->running_.push_back(&stop_);
  if (!control->timeout_) return;
  using Clock = std::chrono::steady_clock;
  const std::chrono::duration<double> timeout(std::min(*control->timeout_, 1e9));
  options_.deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout);
}

RunControl::Scope::~Scope() {
  if (control_ != nullptr) std::erase(control_->running_, &stop_);
}

std::vector<Value> RunControl::Scope::run(const Session& session,
                                          const std::vector<NamedValue>& inputs) {
  std::vector<Value> outputs;
  const auto work = [&](const RunOptions& options) { outputs = session.run(inputs, options); };
  call(std::cref(work));
  return outputs;
}

void RunControl::Scope::call(const std::function<void(const RunOptions&)>& work) {
  const bool watched = pthread_equal(pthread_self(), main_thread) && stop_on_interrupt == nullptr;
  while (true) {
    try {
      const nb::gil_scoped_release released;
      std::optional<InterruptWatch> watch;
      if (watched) watch.emplace(stop_);
      return work(options_);
    } catch (const Cancelled&) {
      if (!watched || !interrupted) throw;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      // The program's handler raised nothing, so the caller still expects a result.
      stop_ = control_ != nullptr && control_->terminate_;
    }
  }
}

void RunControl::set_terminate(bool terminate) {
  terminate_ = terminate;
  if (!terminate) return;
  for (std::atomic<bool>* stop : running_) *stop = true;
}

void RunControl::set_timeout(std::optional<double> seconds) {
  if (seconds && !(*seconds >= 0)) throw InvalidArgument("a timeout must be 0 seconds or more");
  timeout_ = seconds;
}

void bind_run_control(nb::module_& module) {
  main_thread =
      nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, after_fork);

  nb::class_<RunControl>(module, "RunOptions", "Ends the runs that it is passed to early.")
      .def(
          "__init__",
          [](RunControl* self, nb::handle timeout) {
            RunControl control;
            set_timeout_from(control, timeout);
            new (self) RunControl(control);
          },
          nb::kw_only(), "timeout"_a.none() = nb::none())
      .def("__init__", [](RunControl*, const nb::args&,
                          const nb::kwargs&) { refuse_arguments("RunOptions(timeout=seconds)"); })
      .def_prop_rw(
          "terminate", &RunControl::terminate,
          [](RunControl& self, nb::handle on) {
            self.set_terminate(static_cast<bool>(nb::bool_(on)));
          },
          nb::for_setter("on"_a.none()))
      .def_prop_rw("timeout", &RunControl::timeout, set_timeout_from,
                   nb::for_setter("seconds"_a.none()));
}

}  // namespace winnow::python
