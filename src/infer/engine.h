#pragma once

#include <thread>

#include "infer/scheduler.h"

namespace proa {

// A scheduler on a thread of its own. Every method is thread-safe.
class InferenceEngine {
 public:
  explicit InferenceEngine(Scheduler& scheduler);

  // Cancels what is unfinished.
  ~InferenceEngine();
  InferenceEngine(const InferenceEngine&) = delete;
  InferenceEngine& operator=(const InferenceEngine&) = delete;

  // If any request cannot run, throws InputError and starts none.
  std::vector<std::shared_ptr<Ticket>> submit(std::span<const Request> requests);
  std::shared_ptr<Ticket> submit(const Request& request) { return submit({&request, 1})[0]; }

  Statistics statistics() const;

 private:
  void work();

  Scheduler& scheduler_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::pair<Request, std::shared_ptr<Ticket>>> arrivals_;
  Statistics statistics_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace proa
