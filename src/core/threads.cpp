#include "core/threads.h"

#include <atomic>
#include <charconv>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/host.h"

namespace proa {
namespace {

constexpr int kMaxThreads = 1024;

// Kernels follow each other within microseconds, and waking a sleeping thread takes longer.
constexpr std::chrono::microseconds kSpinTime{300};

// Returns the new value once `value` differs from `old`.
uint32_t await_change(const std::atomic<uint32_t>& value, uint32_t old) {
  const auto stop_spinning = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1; value.load() == old; ++spins) {
    if (spins % 256 != 0) continue;
    if (std::chrono::steady_clock::now() > stop_spinning) {
      value.wait(old);
    } else {
      std::this_thread::yield();  // Lets the others run when threads outnumber free cores.
    }
  }
  return value.load();
}

thread_local bool inside_task = false;

class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {
    for (int id = 1; id < threads; ++id) std::thread([this, id] { serve(id); }).detach();
  }

  void run(int64_t count, void (*task)(const void*, int64_t), const void* context) {
    const std::lock_guard one_job_at_a_time(job_mutex_);
    task_ = task;
    context_ = context;
    const auto threads = static_cast<int64_t>(shares_.size());
    for (int64_t id = 0; id < threads; ++id) {
      shares_[id].next = count * id / threads;
      shares_[id].end = count * (id + 1) / threads;
    }
    open_ = true;
    ++generation_;
    generation_.notify_all();
    work(0);
    // A worker that has not joined by now is not waited for.
    open_ = false;
    for (uint32_t busy = busy_; busy != 0;) busy = await_change(busy_, busy);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  // Each thread starts on its own run of tasks, so it finds the same rows in its cache from one
  // kernel to the next; then it helps the others.
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  [[noreturn]] void serve(int id) {
    for (uint32_t seen = 0;;) {
      seen = await_change(generation_, seen);
      ++busy_;
      if (open_) work(id);
      if (--busy_ == 0) busy_.notify_all();
    }
  }

  void work(int id) {
    inside_task = true;
    for (size_t offset = 0; offset < shares_.size(); ++offset) {
      Share& share = shares_[(id + offset) % shares_.size()];
      for (int64_t index = share.next++; index < share.end; index = share.next++) attempt(index);
    }
    inside_task = false;
  }

  void attempt(int64_t index) {
    try {
      task_(context_, index);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      if (!error_ || index < error_index_) {
        error_ = std::current_exception();
        error_index_ = index;
      }
    }
  }

  std::vector<Share> shares_;
  void (*task_)(const void*, int64_t) = nullptr;
  const void* context_ = nullptr;
  std::atomic<bool> open_ = false;
  std::atomic<uint32_t> generation_ = 0;
  std::atomic<uint32_t> busy_ = 0;
  std::mutex job_mutex_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  int64_t error_index_ = 0;
};

int configured_threads() {
  const auto text = environment("PROA_NUM_THREADS");
  if (!text) return available_cores();
  int threads = 0;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, threads).ptr != end || threads < 1 ||
      threads > kMaxThreads) {
    throw InputError("PROA_NUM_THREADS is \"{}\"; expected a whole number from 1 to {}", *text,
                     kMaxThreads);
  }
  return threads;
}

}  // namespace

int thread_count() {
  static const int threads = configured_threads();
  return threads;
}

void detail::run_tasks(int64_t count, void (*task)(const void*, int64_t), const void* context) {
  if (count <= 1 || inside_task || thread_count() == 1) {
    for (int64_t index = 0; index < count; ++index) task(context, index);
    return;
  }
  static Pool& pool = *new Pool(thread_count());  // Never destroyed: its threads outlive main.
  pool.run(count, task, context);
}

}  // namespace proa
