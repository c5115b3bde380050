#include "train/caller.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/host.h"
#include "score/remote.h"

namespace proa {
namespace {

class CallerSocket {
 public:
  explicit CallerSocket(const std::string& name) {
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
    if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), size) == 0) return;
    const int cause = errno;
    close(socket_);
    throw Error("PROA_CALLER: cannot reach the calling program: {}", std::strerror(cause));
  }
  ~CallerSocket() { close(socket_); }
  CallerSocket(const CallerSocket&) = delete;
  CallerSocket& operator=(const CallerSocket&) = delete;

  Json ask(const Json& question) const {
    const std::string line = to_json_line(question) + "\n";
    for (size_t sent = 0; sent < line.size();)
      sent += moved(send(socket_, &line[sent], line.size() - sent, MSG_NOSIGNAL));
    std::string answer;
    for (std::array<char, 4096> piece; !answer.ends_with('\n');)
      answer.append(piece.data(), moved(read(socket_, piece.data(), piece.size())));
    return Json::parse(answer);
  }

 private:
  static size_t moved(ssize_t count) {
    if (count < 0 && errno == EINTR) return 0;
    if (count <= 0) throw Error("the calling program has gone");
    return count;
  }

  int socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

using AskAboutReplies = std::function<Json(std::span<const Reply>)>;

// An exception does not say which row caused it, so the function is tried on each row's replies.
std::string cause_of(const Json& failure, std::span<const Reply> replies,
                     const AskAboutReplies& ask) {
  const bool has_one_row = replies.front().place == replies.back().place;
  for (auto first = replies.begin();
       first != replies.end() && !has_one_row && failure.at("may_retry") == true;) {
    const auto end = std::find_if(first, replies.end(),
                                  [&](const Reply& each) { return each.place != first->place; });
    const Json answer = ask({first, end});
    if (answer.contains("error") && answer["error"] == failure["error"])
      return fmt::format("{} raises {}", first->place, failure["error"].get<std::string>());
    if (!answer.value("may_retry", true)) break;
    first = end;
  }
  return failure["error"];
}

// The caller keeps the time limit, since only it can interrupt its function.
Scorer callers_scorer(const Ask& ask, const std::string& name, double seconds) {
  const AskAboutReplies ask_about = [=](std::span<const Reply> replies) {
    return ask({{"ask", "reward"},
                {"name", name},
                {"arguments", reward_arguments(replies)},
                {"seconds", seconds}});
  };
  const auto score = [=](std::span<const Reply> replies) {
    const Json answer = ask_about(replies);
    if (answer.contains("error")) throw Error("{}", cause_of(answer, replies, ask_about));
    std::vector<std::optional<double>> rewards;
    for (const Json& reward : answer.at("rewards")) {
      std::optional<double>& own = rewards.emplace_back();
      if (reward.is_string()) own = std::stod(reward.get<std::string>());
      if (reward.is_number()) own = reward.get<double>();
    }
    return rewards;
  };
  return {name, score};
}

}  // namespace

Ask connect_to_caller() {
  const std::optional<std::string> name = environment("PROA_CALLER");
  if (!name) return nullptr;
  return std::bind_front(&CallerSocket::ask, std::make_shared<const CallerSocket>(*name));
}

void serve_caller(const Ask& ask, const Recipe& recipe, TrainingHooks& hooks,
                  Extensions& extensions) {
  const Json setup = ask({{"ask", "setup"}});
  for (const Json& name : setup.at("rewards"))
    extensions.rewards.push_back(callers_scorer(ask, name, recipe.reward_timeout));
  hooks.publishes_on_stop = true;
  if (setup.at("shows_progress") == false || recipe.disable_tqdm) return;
  hooks.on_progress = [ask](int64_t step, int64_t steps, double loss) {
    ask({{"ask", "progress"}, {"step", step}, {"steps", steps}, {"loss", loss}});
  };
}

}  // namespace proa
