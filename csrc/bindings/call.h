// One call into the back end: its Context, and the GIL's release around it.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <cstdint>
#include <exception>
#include <vector>

#include "bindings/casters.h"
#include "plan/backend.h"

namespace fastnn::bindings {

class Call {
 public:
  // `place` is None on the CPU, or (device, stream, allocate), where allocate(bytes) returns an
  // array on the device. `progress` is None, or is called with the number of finished rows.
  explicit Call(py::handle place, py::handle progress = py::none()) : progress_(progress) {
    if (place.is_none()) return;
    const auto fields = place.cast<py::tuple>();
    context_.device = fields[0].cast<int>();
    context_.stream = reinterpret_cast<void*>(fields[1].cast<std::uintptr_t>());
    allocator_ = fields[2];
  }
  Call(const Call&) = delete;

  // `function(rows)` is as Context::own_loss, but may raise.
  void set_own_loss(py::handle function) { own_loss_ = function; }

  // Makes signals wait for the end of the call.
  void defer_signals() { context_.keep_going = nullptr; }

  // Runs `work(context)` without the GIL, then raises whatever a signal or `progress` raised.
  template <class Work>
  void run(Work&& work) {
    {
      const Unlocked unlocked(*this);
      work(context_);
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  // For work that is over sooner than the GIL could go to another thread and come back.
  template <class Work>
  void run_briefly(Work&& work) {
    defer_signals();
    work(context_);
  }

 private:
  // Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack, which
  // would abort the process here. The thread waits for the end instead.
  [[noreturn]] static void wait_for_exit() {
    for (;;) pause();
  }

  void unlock() { thread_ = PyEval_SaveThread(); }
  void lock() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      wait_for_exit();
    }
  }

  template <void (Call::*kEnter)(), void (Call::*kLeave)()>
  struct Scope {
    Call& call;
    explicit Scope(Call& owner) : call(owner) { (call.*kEnter)(); }
    ~Scope() { (call.*kLeave)(); }
  };
  using Unlocked = Scope<&Call::unlock, &Call::lock>;
  using Locked = Scope<&Call::lock, &Call::unlock>;

  static void* allocate(void* caller, std::size_t bytes) {
    Call& call = *static_cast<Call*>(caller);
    const Locked locked(call);
    return to_tensor(call.memory_.emplace_back(call.allocator_(bytes))).data;
  }

  // Runs `work()` with the GIL, and keeps what it raises for the end of the call.
  template <class Work>
  bool call_back(const Work& work) {
    if (failure_) return false;
    const Locked locked(*this);
    try {
      work();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    } catch (...) {
      wait_for_exit();
    }
    return !failure_;
  }

  static bool keep_going(void* caller, Index rows_done) {
    Call& call = *static_cast<Call*>(caller);
    return call.call_back([&] {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      if (!call.progress_.is_none()) call.progress_(rows_done);
    });
  }

  static double own_loss(void* caller, Index rows) {
    Call& call = *static_cast<Call*>(caller);
    double loss = NAN;
    call.call_back([&] { loss = call.own_loss_(rows).cast<double>(); });
    return loss;
  }

  Context context_{0, nullptr, allocate, keep_going, own_loss, this};
  PyThreadState* thread_ = nullptr;
  py::handle progress_, own_loss_;
  py::object allocator_;
  std::vector<py::object> memory_;
  std::exception_ptr failure_;
};

}  // namespace fastnn::bindings
