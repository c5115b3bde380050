#include "apps/auto/autotune.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/auto/auto_folder.h"
#include "apps/auto/bases.h"
#include "apps/auto/rendering.h"
#include "apps/auto/replies.h"
#include "apps/auto/report.h"
#include "apps/auto/search.h"
#include "apps/auto/verdict.h"
#include "core/clock.h"
#include "core/error.h"
#include "core/log.h"
#include "core/paths.h"
#include "core/random.h"
#include "core/strings.h"
#include "io/hub/datasets.h"
#include "io/hub/hub.h"
#include "recipe/fields.h"
#include "train/report/model_card.h"

namespace proa {
namespace {

// Shares of the whole time: for reading the data, for one validation, for the test, and for one
// model's replies to the test's prompts.
constexpr double kReadingShare = 0.15, kValidationShare = 0.012, kTestShare = 0.05;
constexpr double kReplyShare = 0.06;
constexpr int64_t kFewestScored = 8, kMostScored = 2000;
constexpr double kReportSeconds = 0.5;

// Checks the data, and says what it found.
CheckedData checked(const AutoOptions& options, const std::function<bool()>& is_late) {
  if (fs::absolute(options.output + "/.").string().find(',') != std::string::npos &&
      !options.output.empty())
    throw InputError("--output: {} has a comma in its path, which a recipe would read as a list",
                     options.output);
  CheckedData data = check_data(resolve_dataset(options.data, DatasetUse::training), options.hints,
                                options.seed, is_late);
  for (const DataRow* row : split_rows(data, options.seed).unlearnable)
    data.findings.count("unlearnable", "have a label that no training row has, and are not scored",
                        row->place);
  const Json found = data.to_json();
  const Json& lengths = found["lengths"];
  inform("{}: {} rows for {}{}; from {} to {} {}, with a median of {}", options.data,
         data.rows.size(), name_of(data.kind),
         data.labels.empty() ? "" : fmt::format(", with {} labels", data.labels.size()),
         lengths["least"].dump(), lengths["most"].dump(), lengths["unit"].get<std::string>(),
         lengths["median"].dump());
  for (const Json& finding : found["findings"]) {
    warn("{}{}{}", finding["message"].get<std::string>(), finding["places"].empty() ? "" : ":\n  ",
         fmt::join(finding["places"].get<std::vector<std::string>>(), "\n  "));
  }
  return data;
}

Keys device_key(const AutoOptions& options) {
  return options.device == "auto" ? Keys() : Keys{{"device", options.device}};
}

// The user's recipe keys, less those that the search itself must set.
Keys own_keys(const AutoOptions& options) {
  const auto taken = split_list(
      "model_name_or_path,train_dataset_path,eval_dataset_path,dataset,eval_dataset,input_dir,"
      "val_size,output_dir,stage,max_steps,num_train_epochs,decay_steps,warmup_steps,"
      "logging_steps,save_steps,save_total_limit,resume_from_checkpoint,do_predict,"
      "predict_with_generate,predictions_path");
  Keys keys;
  for (const std::string& word : options.keys) {
    const size_t equals = word.find('=');
    if (equals == word.npos)
      throw InputError("\"{:.80}\" is no KEY=VALUE; proa auto takes one file or folder", word);
    const std::string& key =
        keys.emplace_back(word.substr(0, equals), word.substr(equals + 1)).first;
    if (std::ranges::count(taken, key) > 0)
      throw InputError("proa auto sets {} itself; remove it, or use proa train", key);
  }
  return keys;
}

Recipe recipe_of(const Keys& keys) {
  return parse_recipe(as_words(keys, {"/dev/null"}));
}

// The usual recipe, in which the user's keys replace both fixed and searched values.
Suggestion suggest_with_keys(const CheckedData& data, const std::string& model,
                             const fs::path& splits, const AutoOptions& options) {
  Suggestion usual = suggest(data, model, splits);
  const Keys own = own_keys(options);
  if (own.empty()) return usual;
  usual.keys = usual.keys + own;
  std::vector<Keys> distinct;
  for (Keys& setting : usual.settings) {
    for (auto& [key, value] : setting) {
      const auto given = std::ranges::find(own, key, &Keys::value_type::first);
      if (given != own.end()) value = given->second;
    }
    if (std::ranges::count(distinct, setting) == 0) distinct.push_back(setting);
  }
  usual.settings = distinct;
  usual.batch_size = recipe_of(usual.keys).per_device_train_batch_size;
  return usual;
}

// What makes a search the same search.
Json request_of(const AutoOptions& options, const CheckedData& data) {
  uint64_t checksum = 0;
  for (const DataRow& row : data.rows) checksum = named_key(checksum ^ row.input_key, row.answer);
  Json request{{"checksum", fmt::format("{:016x}", checksum)},
               {"task", name_of(data.kind)},
               {"minutes", options.minutes},
               {"model", options.model},
               {"seed", options.seed}};
  if (!options.keys.empty()) request["keys"] = options.keys;
  return request;
}

// The record of the same search, if it is finished. Throws InputError for that of another.
Json finished_search(const AutoFolder& folder, const AutoOptions& options, const Json& request) {
  for (const std::string& input : {options.data, options.model}) {
    if (!input.empty() && is_within(input, options.output))
      throw InputError("--output: {} holds {}; choose another folder", options.output, input);
  }
  Json earlier = options.overwrites ? Json() : folder.earlier();
  if (!earlier.is_null() && earlier["request"] != request)
    throw InputError(
        "--output: {} holds another search's model; choose another folder, or pass --overwrite",
        options.output);
  if (!earlier.is_null() && !folder.has_whole_model())
    throw InputError(
        "--output: the model in {} has changed since the search; choose another folder, or pass "
        "--overwrite",
        options.output);
  return earlier;
}

Json to_json(const TrialScore& score) {
  Json object{{"step", score.step}, {"loss", score.loss}};
  if (score.f1) object["f1"] = *score.f1;
  return object;
}

Json to_json(const std::vector<Trial>& trials) {
  Json list = Json::array();
  for (const auto& [settings, evaluations, failure] : trials) {
    Json& trial =
        list.emplace_back(Json{{"settings", as_object(settings)}, {"evaluations", Json::array()}});
    for (const TrialScore& score : evaluations) trial["evaluations"].push_back(to_json(score));
    if (!failure.empty()) trial["failure"] = failure;
  }
  return list;
}

class Tuner {
 public:
  Tuner(const AutoOptions& options, const std::function<bool()>& should_stop)
      : options_(options), should_stop_(should_stop) {}

  Json run() {
    const Json request = request_of(options_, data_);
    if (Json earlier = finished_search(folder_, options_, request); !earlier.is_null()) {
      inform("the search in {} is finished; pass --overwrite to do it again", options_.output);
      return earlier;
    }
    choose_model();
    folder_.begin(split_rows(data_, options_.seed), options_.overwrites);
    measure_pace();
    std::vector<Json> untuned;
    if (data_.kind == DataKind::chat || data_.kind == DataKind::text)
      untuned = score_test_rows({}, std::min(seconds_left() / 4, 2 * test_seconds()));
    const std::vector<Json> untuned_replies = answer_with_base(untuned);
    const std::vector<Trial> trials = search();
    const bool is_adapter = !has_labels(data_.kind) && fs::exists(output_ / "adapter_config.json");
    const Keys tuned{{is_adapter ? "lora_path" : "model_name_or_path", output_}};
    Json verdict =
        summarize_test(data_.kind, splits_, score_test_rows(tuned, seconds_left()), untuned);
    if (const Json replies = verdict.is_null() ? Json() : judge_replies(tuned, untuned_replies);
        !replies.is_null())
      verdict["replies"] = replies;

    Json record{{"request", request},
                {"data", options_.data},
                {"model", model_},
                {"check", data_.to_json()},
                {"splits", splits_.sizes()},
                {"trials", to_json(trials)},
                {"best", best_},
                {"test", verdict},
                {"warnings", warnings_},
                {"interrupted", should_stop_()},
                {"seconds", watch_.seconds()}};
    folder_.add(kReportFile, html_report(record, metrics(), output_));
    folder_.write_record(record);
    return record;
  }

 private:
  double budget() const { return 60 * options_.minutes; }
  double seconds_left() const { return budget() - kReportSeconds - watch_.seconds(); }
  double scoring_seconds(size_t rows) const {
    return rows * kScoringCost * speed_.step_seconds / usual_.batch_size;
  }
  double test_seconds() const {
    return speed_.overhead_seconds + scoring_seconds(splits_.test.size());
  }
  std::vector<Json> metrics() const { return json_lines(read_file(output_ / "metrics.jsonl")); }

  void choose_model() {
    model_ = options_.model.empty()
                 ? choose_base(data_, options_.device, seconds_left(), /*fetches=*/true)
                 : options_.model;
    if (fs::exists(model_)) model_ = fs::canonical(model_);
    usual_ = suggest_with_keys(data_, model_, folder_.splits(), options_);
    usual_.keys = usual_.keys + device_key(options_) +
                  Keys{{"seed", std::to_string(options_.seed)}} + own_keys(options_);
    // Generating in each trial would leave little time to train.
    const auto metrics = std::ranges::find(usual_.keys, "metrics", &Keys::value_type::first);
    if (metrics != usual_.keys.end()) {
      if (data_.kind != DataKind::chat)
        throw InputError("metrics scores replies, but the task is {}; remove it",
                         name_of(data_.kind));
      own_metrics_ = metrics->second;
      usual_.keys.erase(metrics);
    }
    resolve_model(model_, ModelParts::all);
    inform("the base model is {}", model_);
  }

  [[noreturn]] void give_up(std::string_view reason) const {
    if (should_stop_()) throw Error("interrupted before any model was trained");
    throw InputError("--minutes: {} is too short for {}: {}", options_.minutes, model_, reason);
  }

  // The measured speed then decides how many rows there is time to score.
  void measure_pace() {
    show_status("timing a few steps");
    const CommandResult ended =
        run_first_steps(as_words(usual_.keys + usual_.settings[0], {"train"}), folder_.trials(),
                        [&] { return should_stop_() || seconds_left() <= 0; });
    if (ended.was_cancelled) give_up("the time ran out in its first steps");
    ended.check();
    speed_ = speed_of(ended, kTimedSteps);
    const auto rows_in = [&](double share) {
      const int64_t fewest =
          std::min(kMostScored, std::max<int64_t>(kFewestScored, 2 * data_.labels.size()));
      return static_cast<int64_t>(
          std::clamp<double>(share * budget() / scoring_seconds(1), fewest, kMostScored));
    };
    splits_ = split_rows(data_, options_.seed, rows_in(kValidationShare), rows_in(kTestShare));
    folder_.write(splits_);
    inform("{} rows to train on, {} to choose by and {} to test; a step takes {:.2g} s",
           splits_.train.size(), splits_.validation.size(), splits_.test.size(),
           speed_.step_seconds);
  }

  std::vector<Trial> search() {
    Search search{usual_.keys, usual_.settings, {}, speed_, folder_.trials()};
    search.speed.overhead_seconds += scoring_seconds(splits_.validation.size());
    search.seconds_left = [&] {
      return should_stop_() ? 0 : seconds_left() - 1.25 * (test_seconds() + reply_seconds_);
    };
    search.rounds =
        plan_rounds(0.9 * search.seconds_left(), search.speed,
                    usual_.enough_steps(std::ssize(splits_.train)), std::ssize(usual_.settings));
    if (search.rounds.empty()) give_up("there is no time left to train and score it");
    inform("trying {} setting(s); the best gets up to {} steps", search.rounds[0].trials,
           search.rounds.back().steps);
    search.on_ended = [&](const CommandResult& ended) { pass_on_warnings(ended); };
    search.on_best = std::bind_front(&Tuner::adopt, this);
    return run_search(search);
  }

  // The recipe and the model card name this folder, in place of the trial's.
  void adopt(size_t trial, const TrialScore& score, const fs::path& from) {
    best_ = {{"trial", trial + 1},
             {"settings", as_object(usual_.settings[trial])},
             {"validation", to_json(score)}};
    folder_.adopt(from);
    const std::string recipe =
        to_yaml(parse_recipe(CommandLine{from / "recipe.yaml", "output_dir=" + output_.string()}));
    folder_.add("recipe.yaml", recipe);
    const std::string_view task = data_.kind == DataKind::entities ? "token-classification"
                                  : has_labels(data_.kind)         ? name_of(data_.kind)
                                                                   : "text-generation";
    folder_.add(
        "README.md",
        model_card({output_.filename(), model_, !has_labels(data_.kind), recipe, task}, metrics()));
  }

  // The base answers before the search. That shows a fault in the user's metrics early, and how
  // much time to keep for the tuned model's replies.
  std::vector<Json> answer_with_base(std::span<const Json> untuned) {
    if (data_.kind != DataKind::chat || untuned.empty() || own_metrics_ == "") return {};
    reply_keys_ = Keys{{"metrics", own_metrics_.value_or(metrics_for(splits_.test))},
                       {"max_completion_length", std::to_string(reply_tokens_for(untuned))}} +
                  own_keys(options_);
    const Stopwatch watch;
    try {
      std::vector<Json> replies = score_test_rows(reply_keys_, kReplyShare * budget());
      reply_seconds_ = watch.seconds();
      return replies;
    } catch (const Error& error) {
      if (own_metrics_) throw;
      give_up_replies(error);
      return {};
    }
  }

  Json judge_replies(const Keys& tuned, std::span<const Json> untuned) {
    if (reply_keys_.empty()) return nullptr;
    const Keys same_rows{{"eval_iters", std::to_string(untuned.size())},
                         {"per_device_eval_batch_size", "1"}};
    try {
      const double seconds = std::min(seconds_left(), 3 * kReplyShare * budget());
      return summarize_replies(
          splits_,
          score_test_rows(reply_keys_ + (untuned.empty() ? Keys() : same_rows) + tuned, seconds),
          untuned);
    } catch (const Error& error) {
      give_up_replies(error);
      return nullptr;
    }
  }

  void give_up_replies(const Error& error) {
    reply_keys_.clear();
    warn("{}", warnings_.emplace_back(fmt::format("no reply is scored: {}", error.what())));
  }

  // Scores as many test rows as there is time for.
  std::vector<Json> score_test_rows(const Keys& model, double seconds) {
    show_status("scoring the test split");
    const Keys data{{"eval_dataset_path", split_file(folder_.splits(), DataSplit::test)}};
    const Stopwatch watch;
    const CommandResult ended =
        run_command(as_words(usual_.keys + data + model, {"eval", "--rows"}),
                    [&] { return watch.seconds() >= seconds; });
    show_status("");
    pass_on_warnings(ended);
    if (!ended.was_cancelled) ended.check();
    return json_lines(ended.output);
  }

  // Repeats each of a child's warnings once, apart from the one about extending a run.
  void pass_on_warnings(const CommandResult& ended) {
    for (const std::string& warning : ended.messages.warnings) {
      if (warning.find("the new schedule") != std::string::npos) continue;
      if (std::ranges::count(warnings_, warning) == 0) warn("{}", warnings_.emplace_back(warning));
    }
  }

  const Stopwatch watch_;
  const AutoOptions& options_;
  const std::function<bool()>& should_stop_;
  const CheckedData data_ =
      checked(options_, [this] { return watch_.seconds() > kReadingShare * budget(); });
  const fs::path output_ = fs::weakly_canonical(fs::absolute(options_.output) / "x").parent_path();
  AutoFolder folder_{output_};
  std::string model_;
  Suggestion usual_;
  TrainingSpeed speed_;
  DataSplits splits_;
  Json best_;
  std::optional<std::string> own_metrics_;
  Keys reply_keys_;  // Empty unless replies are generated.
  double reply_seconds_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace

Json check_and_suggest(const AutoOptions& options) {
  const Recipe own = recipe_of(own_keys(options));
  const CheckedData data = checked(options, [] { return false; });
  const DataSplits splits = split_rows(data, options.seed);
  Json found = data.to_json();
  found["splits"] = splits.sizes();
  if (options.output.empty() && options.model.empty()) return found;
  const std::string model =
      options.model.empty()
          ? choose_base(data, options.device, 60 * options.minutes, /*fetches=*/false)
          : options.model;
  require_renderable(data.rows, data.kind, model, own);
  if (options.output.empty()) return found;

  AutoFolder folder(options.output);
  finished_search(folder, options, nullptr);
  const Suggestion usual = suggest_with_keys(data, model, folder.splits(), options);
  const int64_t steps = usual.enough_steps(std::ssize(splits.train));
  const std::string period = std::to_string(std::max<int64_t>(steps / 6, 1));
  const Keys keys = usual.keys + usual.settings[0] + device_key(options) +
                    Keys{{"max_steps", std::to_string(steps)},
                         {"warmup_ratio", "0.05"},
                         {"logging_steps", std::to_string(1 + steps / 200)},
                         {"evaluation_strategy", "steps"},
                         {"eval_steps", period},
                         {"save_steps", period},
                         {"save_total_limit", "1"},
                         {"load_best_model_at_end", "true"}} +
                    own_keys(options);
  std::string yaml;
  for (const auto& [key, value] : keys)
    yaml += fmt::format("{}: {}\n", key,
                        parse_number(value) || parse_flag(value) ? value : yaml_string(value));
  folder.begin(splits, options.overwrites, yaml);
  found["recipe"] = as_object(keys);
  return found;
}

Json autotune(const AutoOptions& options, const std::function<bool()>& should_stop) {
  if (options.output.empty()) throw InputError("there is nowhere to write the model; set --output");
  recipe_of(own_keys(options));  // A fault should not wait for the data.
  return Tuner(options, should_stop).run();
}

}  // namespace proa
