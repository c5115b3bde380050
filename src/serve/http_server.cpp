#include "serve/http_server.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "serve/order.h"

namespace proa {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kSpareThreads = 16;  // For refusals, idle connections and /health.

// A failure with a status of its own.
struct Refusal : Error {
  Refusal(int http_status, const char* name, std::string_view message)
      : Error("{}", message), status(http_status), code(name) {}

  int status;
  const char* code;
};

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

Refusal unknown_model(std::string_view name) {
  return {404, "model_not_found",
          fmt::format("no model is called \"{:.200}\"; see /v1/models", name)};
}

std::string body_of(const Refusal& refusal) {
  const char* type = refusal.status >= 500 ? "server_error" : "invalid_request_error";
  return to_json_line({{"error",
                        {{"message", refusal.what()},
                         {"type", refusal.status == 429 ? "rate_limit_error" : type},
                         {"param", nullptr},
                         {"code", refusal.code}}}});
}

void refuse(httplib::Response& response, const Refusal& refusal) {
  response.status = refusal.status;
  if (refusal.status == 429) response.set_header("Retry-After", "1");
  response.set_content(body_of(refusal), kJson);
}

// It takes as long wherever the first difference is.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

class Server {
 public:
  Server(const Service& service, const ServerOptions& options, int64_t sequences)
      : service_(service), options_(options), seats_(sequences + options.queue) {
    http_.new_task_queue = [this] { return new httplib::ThreadPool(seats_ + kSpareThreads); };
    http_.set_tcp_nodelay(true).set_keep_alive_timeout(2).set_keep_alive_max_count(1000);
    http_.set_payload_max_length(options.body_bytes);
    // The default lets a second server take the same port.
    http_.set_socket_options([this](int socket) {
      const int yes = 1;
      setsockopt(socket_ = socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    });
    add_routes();
    http_.set_exception_handler(
        [](const auto& /*request*/, auto& response, const std::exception_ptr& failure) {
          refuse(response, refusal_for(failure));
        });
    http_.set_error_handler(httplib::Server::Handler([this](const auto& request, auto& response) {
      if (!response.body.empty()) return;
      const std::string message = response.status == 404 ? fmt::format("there is no route {} {}",
                                                                       request.method, request.path)
                                                         : "the request is not valid HTTP";
      refuse(response, response.status == 413
                           ? too_large()
                           : Refusal(response.status, "invalid_request", message));
    }));
    http_.set_post_routing_handler([this](const auto& /*request*/, const auto& response) {
      metrics_.count_response(response.status);
    });
  }

  void run(const std::function<bool()>& should_stop) {
    const int port = options_.port == 0 ? http_.bind_to_any_port(options_.host)
                     : http_.bind_to_port(options_.host, options_.port) ? options_.port
                                                                        : -1;
    if (port < 0)
      throw InputError("cannot listen on {} port {}; choose another --host or --port",
                       options_.host, options_.port);
    listen(socket_, SOMAXCONN);  // The library's backlog is 5.
    std::atomic<bool> has_ended = false;
    const std::jthread listener([&] {
      http_.listen_after_bind();
      has_ended = true;
    });
    while (!http_.is_running() && !has_ended) std::this_thread::sleep_for(1ms);
    inform("Serving at http://{}:{}/v1, {}", options_.host, port, service_.description);
    while (!should_stop() && !has_ended) std::this_thread::sleep_for(kPatience);
    if (has_ended) throw Error("the server can no longer accept connections");
    // Stopping the library would cut streams short.
    is_draining_ = true;
    inform("Finishing {} request(s)", taken_.load());
    while (taken_ > 0) std::this_thread::sleep_for(kPatience);
    http_.stop();
  }

 private:
  void add_routes() {
    http_.Get("/health", [this](const auto& /*request*/, auto& response) {
      refuse_if_draining();
      response.set_content(R"({"status": "ok"})", kJson);
    });
    http_.Get("/metrics", [this](const auto& request, auto& response) {
      authorize(request);
      response.set_content(metrics_.text(service_.statistics(), service_.context),
                           "text/plain; version=0.0.4");
    });
    http_.Get("/v1/models(/.+)?", [this](const httplib::Request& request, auto& response) {
      authorize(request);
      const std::string wanted = request.matches[1];
      Json models = Json::array();
      for (const std::string& name : service_.names) {
        if (wanted.empty() || wanted == "/" + name)
          models.push_back(
              {{"id", name}, {"object", "model"}, {"created", started_}, {"owned_by", "proa"}});
      }
      if (models.empty()) throw unknown_model(wanted.substr(1));
      response.set_content(
          to_json_line(wanted.empty() ? Json{{"object", "list"}, {"data", models}} : models[0]),
          kJson);
    });
    // The library does not limit what a compressed body unpacks to, so all go through one reader.
    const httplib::Server::HandlerWithContentReader with_body =
        [this](const httplib::Request& request, httplib::Response& response,
               const httplib::ContentReader& reader) {
          const std::string body = read_body(request, response, reader);
          const auto route = service_.routes.find(request.path);
          response.status = 404;
          if (request.method == "POST" && route != service_.routes.end())
            admit(request, body, route->second, response);
        };
    http_.Post(".*", with_body).Put(".*", with_body).Patch(".*", with_body).Delete(".*", with_body);
  }

  void authorize(const httplib::Request& request) const {
    if (!options_.api_key.empty() &&
        !is_same_secret(request.get_header_value("Authorization"), "Bearer " + options_.api_key))
      throw Refusal(401, "invalid_api_key", "the API key is missing or wrong");
  }

  Refusal too_large() const {
    return {413, "request_too_large",
            fmt::format("the body is too large; the limit is {} bytes", options_.body_bytes)};
  }

  void refuse_if_draining() const {
    if (is_draining_) throw Refusal(503, "shutting_down", "the server is shutting down");
  }

  // The rest of a long body is read and dropped, or the client would miss the answer.
  std::string read_body(const httplib::Request& request, const httplib::Response& response,
                        const httplib::ContentReader& reader) const {
    std::string body;
    size_t size = 0;
    const auto receive = [&](const char* data, size_t count) {
      size += count;
      if (size <= options_.body_bytes) body.append(data, count);
      return true;
    };
    const bool is_whole = request.is_multipart_form_data()
                              ? reader([](const auto& /*part*/) { return true; }, receive)
                              : reader(receive);
    if (size > options_.body_bytes || response.status == 413) throw too_large();
    if (!is_whole) throw InputError("the body is missing or cut short");
    return body;
  }

  void admit(const httplib::Request& request, const std::string& text, const Service::Route& route,
             httplib::Response& response) {
    authorize(request);
    const auto seat = std::make_shared<Seat>(taken_);
    refuse_if_draining();
    if (seat->number > seats_)
      throw Refusal(429, "queue_full", "the queue is full; try again shortly");
    const Config body(std::make_shared<const Json>(parse_request(text, "the body")), "");
    if (!body.json().is_object()) throw InputError("the body is not a JSON object");
    const std::string model = body.text("model", service_.names[0]);
    if (std::ranges::count(service_.names, model) == 0) throw unknown_model(model);
    route({request, body, model, seat, response, metrics_});
  }

  const Service& service_;
  const ServerOptions& options_;
  Metrics metrics_;
  int64_t seats_;
  int64_t started_ = std::time(nullptr);
  std::atomic<int64_t> taken_ = 0;
  std::atomic<bool> is_draining_ = false;
  int socket_ = -1;
  httplib::Server http_;
};

}  // namespace

void run_service(const Service& service, const ServerOptions& options, int64_t sequences,
                 const std::function<bool()>& should_stop) {
  Server(service, options, sequences).run(should_stop);
}

std::string error_body(const std::exception_ptr& failure) {
  return body_of(refusal_for(failure));
}

}  // namespace proa
