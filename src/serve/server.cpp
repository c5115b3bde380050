#include "serve/server.h"

#include <nlohmann/json.hpp>

#include "serve/answer.h"
#include "serve/deployment.h"
#include "serve/http_server.h"
#include "serve/routing.h"
#include "serve/task_service.h"

namespace proa {
namespace {

// Breaking the connection keeps a client from taking a failure for an answer.
bool send(Answer& answer, httplib::DataSink& sink) {
  const auto write = [&](const std::string& text) {
    return text.empty() || sink.write(text.data(), text.size());
  };
  const bool streams = answer.order().streams;
  try {
    for (; !answer.is_done(); answer.wait(kPatience)) {
      if (!sink.is_writable() || (streams && !write(answer.take_events()))) return false;
    }
    return write(streams ? answer.take_events() : answer.whole());
  } catch (const std::exception&) {
    const std::string error = error_body(std::current_exception());
    write(streams ? "data: " + error + "\n\n" : error);
    return false;
  }
}

void complete(const Visit& visit, bool is_chat, const Voice& voice, InferenceEngine& engine) {
  const auto answer = std::make_shared<Answer>(
      is_chat ? read_chat_order(visit.body, voice) : read_completion_order(visit.body, voice),
      voice, engine);
  answer->wait(10 * kPatience);  // A failure at the first token still gets its status.
  visit.response.status = 200;
  // The library tells of a closed connection only while it sends.
  const auto provide = [answer, seat = visit.seat, &voice, &metrics = visit.metrics](
                           size_t /*offset*/, httplib::DataSink& sink) {
    if (!send(*answer, sink)) return false;
    metrics.count_answer(voice.name, seat->seconds());
    sink.done();
    return true;
  };
  const char* type = answer->order().streams ? "text/event-stream" : kJson;
  // Some proxies speak HTTP/1.0, which has no chunks.
  visit.request.version == "HTTP/1.0" ? visit.response.set_content_provider(type, provide)
                                      : visit.response.set_chunked_content_provider(type, provide);
}

Service generation_service(Deployment& deployment, ModelChooser& routing) {
  const auto route = [&](bool is_chat) {
    return [&deployment, &routing, is_chat](const Visit& visit) {
      complete(visit, is_chat, *routing.choose(visit.model, visit.body.text("user", "")),
               deployment.engine());
    };
  };
  return {routing.names(),
          fmt::format("with room for {} tokens", deployment.context()),
          {{"/v1/chat/completions", route(true)}, {"/v1/completions", route(false)}},
          [&] { return deployment.engine().statistics(); },
          deployment.context()};
}

Service task_service(TaskService& model) {
  const auto route = [&](Json (TaskService::*answer)(const Config&)) {
    return [&model, answer](const Visit& visit) {
      visit.response.set_content(to_json_line((model.*answer)(visit.body)), kJson);
      visit.response.status = 200;
      visit.metrics.count_answer(model.name(), visit.seat->seconds());
    };
  };
  return {{model.name()},
          fmt::format("for {}", name_of(model.task())),
          {{"/v1/predict", route(&TaskService::predict)},
           {"/v1/embeddings", route(&TaskService::embed)}}};
}

}  // namespace

void serve(const DeploymentOptions& deployment, const ServerOptions& options,
           const std::function<bool()>& should_stop) {
  if (is_task_model(deployment.model)) {
    if (!options.aliases.empty()) throw InputError("--alias is for language models; use --name");
    TaskService model(deployment);
    return run_service(task_service(model), options, deployment.sequences, should_stop);
  }
  Deployment loaded(deployment);
  if (!loaded.leads()) return;
  ModelChooser routing(loaded.voices(), options.aliases);
  run_service(generation_service(loaded, routing), options, deployment.sequences, should_stop);
}

}  // namespace proa
