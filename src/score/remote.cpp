#include "score/remote.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "generate/chat/processor.h"
#include "io/hub/http.h"

namespace proa {
namespace {

constexpr size_t kAnswerBytes = 1 << 20, kAnswerBytesPerReply = 4096;

std::vector<std::optional<double>> rewards_in(const std::string& body) {
  Json answer;
  try {
    answer = parse_json(body, "its answer");
  } catch (const InputError& error) {  // Python writes NaN for a reward that is not finite.
    throw Error("{}; expected JSON with finite numbers", error.what());
  }
  const Json& list = answer.contains("rewards") ? answer["rewards"] : answer;
  if (!list.is_array())
    throw Error(R"(it answered {:.80}; expected a list, or {{"rewards": [...]}})", body);
  std::vector<std::optional<double>> rewards;
  for (const Json& reward : list) {
    if (!reward.is_number() && !reward.is_null())
      throw Error("it gave the reward {:.80}; expected a number or null", to_json_line(reward));
    rewards.push_back(reward.is_null() ? std::nullopt : std::optional(reward.get<double>()));
  }
  return rewards;
}

}  // namespace

Json reward_arguments(std::span<const Reply> replies) {
  Json arguments = Json::object();
  for (size_t i = 0; i < replies.size(); ++i) {
    const auto give = [&](const std::string& name, const Json& value) {
      arguments.emplace(name, Json(replies.size(), nullptr)).first.value()[i] = value;
    };
    const Json& row = *replies[i].row;
    for (const char* name : {"reference", "tools"}) {
      if (row.contains(name) && !row[name].empty()) give(name, row[name]);
    }
    if (row.contains("columns")) {
      for (const auto& [name, value] : row["columns"].items()) give(name, value);
    }
    give("prompts", row.at("prompt"));
    give("completions", row.at("prompt").is_array()
                            ? Json::array({chat_message("assistant", replies[i].text)})
                            : Json(replies[i].text));
    give("completion_ids", replies[i].ids);
  }
  return arguments;
}

std::string without_secrets(std::string address) {
  address.resize(std::min(address.find_first_of("?#"), address.size()));
  const size_t host = address.find("://") + 3;
  const size_t at = address.rfind('@', address.find('/', host));
  return at == address.npos ? address : address.erase(host, at + 1 - host);
}

Scorer remote_scorer(const std::string& address, double timeout_seconds) {
  const auto score = [=, client = std::make_shared<HttpClient>()](std::span<const Reply> replies) {
    std::string body;
    const size_t most_bytes = kAnswerBytes + kAnswerBytesPerReply * replies.size();
    const auto take = [&](const HttpResponse&, std::string_view piece) {
      if (body.append(piece).size() > most_bytes)
        throw Error("its answer has more than {} bytes", most_bytes);
    };
    const HttpResponse response =
        client->send({.url = address,
                      .headers = {"Content-Type: application/json", "Expect:"},
                      .timeout_seconds = static_cast<int64_t>(std::ceil(timeout_seconds)),
                      .on_body = take,
                      .body = to_json_line(reward_arguments(replies)),
                      .total_seconds = timeout_seconds});
    if (response.status / 100 == 3)
      throw Error("it answered with a redirect, which is not followed; give the final address");
    if (response.status / 100 != 2) throw Error("it answered with status {}", response.status);
    return rewards_in(body);
  };
  return {without_secrets(address), score};
}

}  // namespace proa
