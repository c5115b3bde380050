#include "serve/http_server.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "serve/order.h"

namespace proa {
namespace {

constexpr int64_t kSpareThreads = 16;  // For refusals, idle connections and /health.

Refusal unknown_model(std::string_view name) {
  return {404, "model_not_found",
          fmt::format("no model is called \"{:.200}\"; see /v1/models", name)};
}

class Server {
 public:
  Server(const Service& service, const ServerOptions& options, int64_t sequences)
      : service_(service),
        options_(options),
        seats_(sequences + options.queue),
        http_(options.body_bytes) {
    http_.new_task_queue = [this] { return new httplib::ThreadPool(seats_ + kSpareThreads); };
    http_.set_tcp_nodelay(true).set_keep_alive_timeout(2).set_keep_alive_max_count(1000);
    add_routes();
    http_.set_post_routing_handler([this](const auto& /*request*/, const auto& response) {
      metrics_.count_response(response.status);
    });
  }

  void run(const std::function<bool()>& should_stop) {
    const int port = http_.start(options_.host, options_.port);
    inform("Serving at http://{}:{}/v1, {}", options_.host, port, service_.description);
    http_.wait_until(should_stop);
    // Stopping the library would cut streams short.
    is_draining_ = true;
    inform("Finishing {} request(s)", taken_.load());
    while (taken_ > 0) std::this_thread::sleep_for(kPatience);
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
    const httplib::Server::HandlerWithContentReader with_body =
        [this](const httplib::Request& request, httplib::Response& response,
               const httplib::ContentReader& reader) {
          const std::string body = read_body(request, response, reader, options_.body_bytes);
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

  void refuse_if_draining() const {
    if (is_draining_) throw Refusal(503, "shutting_down", "the server is shutting down");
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
  Listener http_;
};

}  // namespace

void run_service(const Service& service, const ServerOptions& options, int64_t sequences,
                 const std::function<bool()>& should_stop) {
  Server(service, options, sequences).run(should_stop);
}

}  // namespace proa
