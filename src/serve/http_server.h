#pragma once

#include <atomic>
#include <chrono>

#include "models/config.h"
#include "serve/listener.h"
#include "serve/metrics.h"
#include "serve/options.h"

// What serving any model needs: the key, the queue, limits, errors in OpenAI's form, and draining.
namespace proa {

// Counts a request among those under way for as long as it lives.
class Seat {
  using Clock = std::chrono::steady_clock;

 public:
  explicit Seat(std::atomic<int64_t>& taken) : taken_(taken), number(++taken) {}
  ~Seat() { --taken_; }
  Seat(const Seat&) = delete;
  Seat& operator=(const Seat&) = delete;

 private:
  std::atomic<int64_t>& taken_;

 public:
  const int64_t number;
  const Clock::time_point since = Clock::now();

  double seconds() const { return std::chrono::duration<double>(Clock::now() - since).count(); }
};

// A request that has been let in, for one of the service's models.
struct Visit {
  const httplib::Request& request;
  const Config& body;
  const std::string& model;
  std::shared_ptr<Seat> seat;
  httplib::Response& response;
  Metrics& metrics;
};

// What is served: a language model with its adapters, or a model for a task.
struct Service {
  using Route = std::function<void(const Visit&)>;

  std::vector<std::string> names;  // The default comes first.
  std::string description;
  std::map<std::string, Route> routes;  // For POST, by path.
  std::function<Statistics()> statistics = [] { return Statistics(); };
  int64_t context = 0;
};

// Until `should_stop` holds and the answers under way have been sent. `sequences` run at a time.
void run_service(const Service& service, const ServerOptions& options, int64_t sequences,
                 const std::function<bool()>& should_stop);

}  // namespace proa
