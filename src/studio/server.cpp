#include "studio/server.h"

#include <nlohmann/json.hpp>

#include "core/clock.h"
#include "core/log.h"
#include "formats/http.h"
#include "serve/order.h"
#include "studio/api.h"
#include "studio/files.h"
#include "studio/guard.h"

namespace proa {
namespace {

constexpr int64_t kJsonBytes = 1 << 20;
constexpr size_t kThreads = 24;
constexpr double kSecondsBetweenLooks = 1;

void tell_webhook(const std::string& address, const Json& run) {
  const Json event{{"event", "run.ended"}, {"workspace", fs::current_path()}, {"run", run}};
  try {
    const HttpResponse response =
        HttpClient().send({.url = address,
                           .headers = {"Content-Type: application/json"},
                           .on_body = [](const HttpResponse&, std::string_view) {},
                           .body = to_json_line(event)});
    if (response.status / 100 != 2) warn("the webhook answered {}", response.status);
  } catch (const NetworkError& error) {
    warn("the webhook could not be told: {}", error.what());
  }
}

class Studio {
 public:
  explicit Studio(const StudioOptions& options)
      : options_(options), workspace_(options), http_(std::max(options.upload_bytes, kJsonBytes)) {
    http_.new_task_queue = [] { return new httplib::ThreadPool(kThreads); };
    // A refused body is not read, and must not be taken for the next request.
    http_.set_tcp_nodelay(true).set_keep_alive_max_count(1).set_keep_alive_timeout(2);
    http_.set_default_headers({{"X-Content-Type-Options", "nosniff"},
                               {"Referrer-Policy", "same-origin"},
                               {"Cache-Control", "no-store"}});
    http_.set_pre_routing_handler(std::bind_front(&Studio::admit, this));
    http_.Get(".*", std::bind_front(&Studio::get, this));
    const httplib::Server::HandlerWithContentReader with_body =
        std::bind_front(&Studio::take, this);
    http_.Post(".*", with_body).Put(".*", with_body).Patch(".*", with_body).Delete(".*", with_body);
  }

  ~Studio() { api_.close(); }

  void run(const std::function<bool()>& should_stop,
           const std::function<void(const std::string&)>& on_ready) {
    report_ends();
    const int port = http_.start("127.0.0.1", options_.port);
    on_ready(fmt::format("http://127.0.0.1:{}/?token={}", port, guard_.token()));
    while (!should_stop()) {
      const Stopwatch watch;
      http_.wait_until([&] { return should_stop() || watch.seconds() > kSecondsBetweenLooks; });
      report_ends();
    }
  }

 private:
  void report_ends() {
    if (options_.webhook.empty()) return;
    for (const Json& run : runs_.newly_ended()) tell_webhook(options_.webhook, run);
  }

  httplib::Server::HandlerResponse admit(const httplib::Request& request,
                                         httplib::Response& response) const {
    try {
      guard_.admit(request, response);
      return httplib::Server::HandlerResponse::Unhandled;
    } catch (const Refusal&) {
      refuse(response, std::current_exception());
      return httplib::Server::HandlerResponse::Handled;
    }
  }

  void get(const httplib::Request& request, httplib::Response& response) const {
    if (request.path == "/api/file")
      return send_workspace_file(workspace_.inside(request.get_param_value("path")), response);
    if (!request.path.starts_with("/api/"))
      return send_web_file(request.path == "/" ? "index.html" : request.path.substr(1), response);
    Json query = Json::object();
    for (const auto& [key, value] : request.params) query[key] = value;
    answer(request, std::move(query), response);
  }

  void take(const httplib::Request& request, httplib::Response& response,
            const httplib::ContentReader& reader) {
    if (request.method != "PUT" || request.path != "/api/file") {
      const std::string body = read_body(request, response, reader, kJsonBytes);
      return answer(request, parse_request(body, "the body"), response);
    }
    if (request.is_multipart_form_data())
      throw InputError("send the file's bytes as the body, not a form");
    const std::string path = request.get_param_value("path");
    workspace_.upload(path, std::bind_front(stream_body, std::cref(request), std::cref(response),
                                            std::cref(reader)));
    response.set_content(to_json_line({{"path", path}}), kJson);
  }

  void answer(const httplib::Request& request, Json given, httplib::Response& response) const {
    const auto route = routes_.find(request.method + " " + request.path);
    if (route == routes_.end())
      throw Refusal(404, "not_found",
                    fmt::format("there is no route {} {:.200}", request.method, request.path));
    if (!given.is_object()) throw InputError("the body is not a JSON object");
    response.set_content(
        to_json_line(route->second(Config(std::make_shared<const Json>(std::move(given)), ""))),
        kJson);
  }

  const StudioOptions& options_;
  StudioWorkspace workspace_;
  RunKeeper runs_;
  Api api_{workspace_, runs_};
  const std::map<std::string, Api::Route> routes_ = api_.routes();
  const Guard guard_;
  Listener http_;  // Last, so that its requests end before the rest does.
};

}  // namespace

void serve_studio(const StudioOptions& options, const std::function<bool()>& should_stop,
                  const std::function<void(const std::string&)>& on_ready) {
  if (!options.webhook.empty() && !origin_of(options.webhook))
    throw InputError("--webhook is \"{}\"; expected an http or https address", options.webhook);
  Studio(options).run(should_stop, on_ready);
}

}  // namespace proa
