#include "cpu/workers.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>

#include "cpu/threads.h"
#include "cpu/waiting.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace fastnn::cpu {

struct alignas(128) Worker {
  enum class State { idle, offered, working };

  std::atomic<State> state{State::idle};
  std::atomic<bool> asleep{false};
  Helpers::Work work;
  const void* argument;
  int thread;
  alignas(128) std::atomic<bool> held{false};  // by a Helpers
  std::mutex mutex;
  std::condition_variable offer;

  [[noreturn]] void serve() {
    // Long enough to bridge the Python code between two calls.
    constexpr std::chrono::microseconds kAwake(300);
    const auto is_offered = [this] { return state == State::offered; };
    for (;;) {
      if (!wait_awake(is_offered, kAwake)) {
        std::unique_lock lock(mutex);
        asleep = true;
        // An offer that is taken back before this thread wakes still means that more may follow.
        offer.wait(lock, [&] { return !asleep || is_offered(); });
        asleep = false;
      }
      if (State offered = State::offered; state.compare_exchange_strong(offered, State::working)) {
        work(argument, thread);
        state = State::idle;
      }
    }
  }
};

namespace {

struct Pool {
  std::atomic<int> busy{0};  // the threads now in calls, callers included
  std::mutex mutex;
  std::deque<Worker> workers;

  void grow(std::size_t size) {
    std::vector<Worker*> added;
    while (workers.size() < size) added.push_back(&workers.emplace_back());
#ifdef _OPENMP
    if (added.empty()) return;
    std::atomic<bool> started{false};
    const auto host = [added, &started] {
      // OMP_PROC_BIND would put thread 0 in the caller's place, so then that thread only waits.
      const int first = omp_get_proc_bind() != omp_proc_bind_false;
#pragma omp parallel num_threads(first + added.size())
      {
        const int thread = omp_get_thread_num();
        if (thread == 0) started = true;
        if (thread >= first) added[thread - first]->serve();
        for (;;) pause();
      }
    };
    try {
      std::thread(host).detach();
      wait_until([&] { return started.load(); });
    } catch (const std::system_error&) {
      // Callers do the work of helpers that never come.
    }
#endif
  }
};

// Never destroyed, as its threads never end. They do not survive a fork, so a child starts anew.
Pool* pool = new Pool;
const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

}  // namespace

Helpers::Helpers(int threads) {
  if (threads > 1) {
    const int limit = std::max(threads, thread_limit());
    workers_.reserve(threads - 1);
    const std::lock_guard lock(pool->mutex);
    const int wanted = std::min(threads, limit - pool->busy) - 1;
    pool->grow(limit - 1);
    for (Worker& worker : pool->workers) {
      if (int(workers_.size()) >= wanted) break;
      if (!worker.held.exchange(true)) workers_.push_back(&worker);
    }
  }
  pool->busy += this->threads();
}

void Helpers::start(Work work, const void* argument) {
  int thread = 0;
  for (Worker* worker : workers_) {
    worker->work = work;
    worker->argument = argument;
    worker->thread = ++thread;
    worker->state = Worker::State::offered;
    if (worker->asleep) {
      const std::lock_guard lock(worker->mutex);
      worker->asleep = false;
      worker->offer.notify_one();
    }
  }
}

Helpers::~Helpers() {
  for (Worker* worker : workers_) {
    auto offered = Worker::State::offered;
    worker->state.compare_exchange_strong(offered, Worker::State::idle);
    wait_until([&] { return worker->state == Worker::State::idle; });
    worker->held = false;
  }
  pool->busy -= threads();
}

}  // namespace fastnn::cpu
