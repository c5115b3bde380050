#pragma once

#include <httplib.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "core/error.h"

// What every HTTP server of ours needs.
namespace proa {

// Between looks at a connection, or at the wish to stop.
inline constexpr std::chrono::milliseconds kPatience{50};
inline constexpr const char* kJson = "application/json";

// A failure with a status of its own.
struct Refusal : Error {
  Refusal(int http_status, const char* name, std::string_view message)
      : Error("{}", message), status(http_status), code(name) {}

  int status;
  const char* code;
};

// The JSON that reports a failure, in OpenAI's form.
std::string error_body(const std::exception_ptr& failure);

void refuse(httplib::Response& response, const std::exception_ptr& failure);

// It takes as long wherever the first difference is.
bool is_same_secret(std::string_view given, std::string_view secret);

// The library does not limit what a compressed body unpacks to, so every body is read by these.
void stream_body(const httplib::Request& request, const httplib::Response& response,
                 const httplib::ContentReader& reader, int64_t limit,
                 const std::function<void(std::string_view)>& take);
std::string read_body(const httplib::Request& request, const httplib::Response& response,
                      const httplib::ContentReader& reader, int64_t limit);

// A server on a thread of its own, which answers each failure with error_body().
class Listener : public httplib::Server {
 public:
  explicit Listener(int64_t body_bytes);
  ~Listener() override { stop(); }

  // Gives the port, which is any free one for 0.
  int start(const std::string& host, int port);

  void wait_until(const std::function<bool()>& should_stop) const;

 private:
  int socket_ = -1;
  std::atomic<bool> has_ended_ = false;
  std::jthread thread_;
};

}  // namespace proa
