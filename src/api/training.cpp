#include "api/training.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "api/pretrained.h"
#include "api/user_loss.h"
#include "core/host.h"
#include "core/log.h"
#include "train/trainer.h"

namespace proa::training {
namespace {

// Points downloads at the recipe's cache_dir while it lives.
class HubCacheScope {
 public:
  explicit HubCacheScope(const std::string& folder) {
    if (!folder.empty()) setenv(kVariable, folder.c_str(), 1);
  }
  ~HubCacheScope() {
    if (environment(kVariable) == before_) return;
    before_ ? setenv(kVariable, before_->c_str(), 1) : unsetenv(kVariable);
  }
  HubCacheScope(const HubCacheScope&) = delete;
  HubCacheScope& operator=(const HubCacheScope&) = delete;

 private:
  static constexpr const char* kVariable = "HF_HUB_CACHE";
  std::optional<std::string> before_ = environment(kVariable);
};

// Lends the trainer's model for the length of one call.
void with_model_of(Trainer& trainer, const std::function<void(const pretrained::Model&)>& use) {
  using Parts = pretrained::Model::Parts;
  const Recipe& recipe = trainer.recipe();
  const pretrained::Model model(
      std::make_shared<Parts>(trainer.model(), trainer.saved_parts().add_companions,
                              Parts::ChatSettings{recipe.chat_template, trainer.tokenizer_folder(),
                                                  recipe.enable_thinking}));
  std::exception_ptr failure;
  try {
    use(model);
  } catch (...) {
    failure = std::current_exception();
  }
  if (model.parts().give_back()) trainer.refresh_weights();
  if (failure) std::rethrow_exception(failure);
}

Completion completion_of(const Reply& reply) {
  const Json& row = *reply.row;
  const Json& prompt = row.at("prompt");
  const Json text = prompt.is_array() ? prompt.back().value("content", Json("")) : prompt;
  return {reply.text, reply.ids, text.is_string() ? text.get<std::string>() : to_json_line(text),
          row.value("reference", ""), to_json_line(row.value("columns", Json::object()))};
}

Scorer scorer_of(const std::string& name,
                 const std::function<std::optional<double>(const Completion&)>& reward) {
  const auto score = [reward](std::span<const Reply> replies) {
    std::vector<std::optional<double>> rewards;
    for (const Reply& reply : replies) {
      try {
        rewards.push_back(reward(completion_of(reply)));
      } catch (const std::exception& error) {
        throw Error("{}: {}", reply.place, error.what());
      }
    }
    return rewards;
  };
  return {name, score};
}

}  // namespace

void train_here(const std::vector<std::string>& arguments, Session session) {
  std::vector<std::string> given_keys;
  Recipe recipe = parse_recipe(arguments, &given_keys);
  if (recipe.nproc > 1) {
    throw InputError(
        "nproc is {}, but a custom loss or a callback that sees the model runs on one rank",
        recipe.nproc);
  }
  if (!recipe.do_train) throw InputError("do_train is false; there is nothing to train");
  const HubCacheScope cache(recipe.cache_dir);
  recipe = with_model_defaults(recipe, given_keys);
  check_before_launch(recipe);

  UserLoss loss(session.loss);
  if (session.loss) session.extensions.loss = std::ref(loss);
  Trainer* trainer = nullptr;
  TrainingHooks hooks{.should_stop = session.should_stop,
                      .on_open = [&](Trainer& opened) { trainer = &opened; },
                      .publishes_on_stop = true};
  hooks.on_metrics = [&](const Json& line) {
    with_model_of(*trainer,
                  [&](const pretrained::Model& model) { session.on_metrics(line, model); });
    loss.follow_states();
  };
  if (session.ask) serve_caller(session.ask, recipe, hooks, session.extensions);
  try {
    proa::train(recipe, hooks, nullptr, std::move(session.extensions));
  } catch (const RunStopped& stopped) {
    inform("{}", stopped.what());
  }
}

std::vector<Metrics> train(const std::vector<std::string>& arguments, const Options& options) {
  std::vector<Metrics> history;
  bool goes_on = true;
  std::exception_ptr failure;
  Session session{.loss = options.loss, .should_stop = [&] { return !goes_on; }};
  for (const auto& [name, reward] : options.rewards)
    session.extensions.rewards.push_back(scorer_of(name, reward));
  session.on_metrics = [&](const Json& line, const pretrained::Model& model) {
    Metrics& metrics = history.emplace_back();
    for (const auto& [name, value] : line.items()) {
      if (value.is_number()) metrics[name] = value.get<double>();
    }
    try {
      goes_on = goes_on && (!options.on_metrics || options.on_metrics(metrics, model));
    } catch (...) {
      failure = std::current_exception();
      goes_on = false;
    }
  };
  train_here(arguments, std::move(session));
  if (failure) std::rethrow_exception(failure);
  return history;
}

}  // namespace proa::training
