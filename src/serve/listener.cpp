#include "serve/listener.h"

#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/log.h"

namespace proa {
namespace {

Refusal refusal_for(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const InputError& error) {
    return {400, "invalid_request", error.what()};
  } catch (const std::exception& error) {
    warn("a request failed: {}", error.what());
    return {500, "internal_error", error.what()};
  }
}

std::string body_of(const Refusal& refusal) {
  const char* type = refusal.status >= 500 ? "server_error" : "invalid_request_error";
  return to_json_line({{"error",
                        {{"message", refusal.what()},
                         {"type", refusal.status == 429 ? "rate_limit_error" : type},
                         {"param", nullptr},
                         {"code", refusal.code}}}});
}

void send(httplib::Response& response, const Refusal& refusal) {
  response.status = refusal.status;
  if (refusal.status == 429) response.set_header("Retry-After", "1");
  response.set_content(body_of(refusal), kJson);
}

Refusal too_large(int64_t limit) {
  return {413, "request_too_large",
          fmt::format("the body is too large; the limit is {} bytes", limit)};
}

}  // namespace

std::string error_body(const std::exception_ptr& failure) {
  return body_of(refusal_for(failure));
}

void refuse(httplib::Response& response, const std::exception_ptr& failure) {
  send(response, refusal_for(failure));
}

bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

// The rest of a long body is read and dropped, or the client would miss the answer.
void stream_body(const httplib::Request& request, const httplib::Response& response,
                 const httplib::ContentReader& reader, int64_t limit,
                 const std::function<void(std::string_view)>& take) {
  int64_t size = 0;
  const auto receive = [&](const char* data, size_t count) {
    size += count;
    if (size <= limit) take({data, count});
    return true;
  };
  const bool is_whole = request.is_multipart_form_data()
                            ? reader([](const auto& /*part*/) { return true; }, receive)
                            : reader(receive);
  if (size > limit || response.status == 413) throw too_large(limit);
  if (!is_whole) throw InputError("the body is missing or cut short");
}

std::string read_body(const httplib::Request& request, const httplib::Response& response,
                      const httplib::ContentReader& reader, int64_t limit) {
  std::string body;
  stream_body(request, response, reader, limit, [&](std::string_view part) { body += part; });
  return body;
}

Listener::Listener(int64_t body_bytes) {
  set_payload_max_length(body_bytes);
  // The default lets a second server take the same port.
  set_socket_options([this](int socket) {
    const int yes = 1;
    setsockopt(socket_ = socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });
  set_exception_handler([](const auto& /*request*/, auto& response,
                           const std::exception_ptr& failure) { refuse(response, failure); });
  set_error_handler(Handler([body_bytes](const auto& request, auto& response) {
    if (!response.body.empty()) return;
    const std::string message = response.status == 404 ? fmt::format("there is no route {} {}",
                                                                     request.method, request.path)
                                                       : "the request is not valid HTTP";
    send(response, response.status == 413 ? too_large(body_bytes)
                                          : Refusal(response.status, "invalid_request", message));
  }));
}

int Listener::start(const std::string& host, int port) {
  const int bound = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
  if (bound < 0) throw InputError("cannot listen on {} port {}; choose another --port", host, port);
  ::listen(socket_, SOMAXCONN);  // The library's backlog is 5.
  thread_ = std::jthread([this] {
    listen_after_bind();
    has_ended_ = true;
  });
  while (!is_running() && !has_ended_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return bound;
}

void Listener::wait_until(const std::function<bool()>& should_stop) const {
  while (!should_stop() && !has_ended_) std::this_thread::sleep_for(kPatience);
  if (has_ended_) throw Error("the server can no longer accept connections");
}

}  // namespace proa
