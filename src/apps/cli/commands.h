// The subcommands of `proa`, and the options that the parser gives each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/auto/options.h"
#include "apps/serve/options.h"
#include "apps/studio/options.h"
#include "core/json.h"
#include "core/process.h"

namespace proa {

struct Recipe;

// The options of the commands that take a recipe.
struct RecipeOptions {
  std::vector<std::string> arguments;  // An optional YAML file, then key=value overrides.
  bool json = false;
  bool by_row = false;  // For eval: score each row by itself.
};

// The options of `proa tokenize`.
struct TokenizeOptions {
  std::string model;
  bool json = false;
};

// The options of `proa devices`.
struct DevicesOptions {
  std::string device;
  bool check = false;
  bool json = false;
};

// The options of `proa generate` and `proa chat`.
struct GenerateOptions {
  DeploymentOptions deployment;
  std::string prompt;
  std::string input, columns, encoding;  // A data file, in place of the prompt.
  std::string system;
  std::vector<std::string> images;  // Files, which go before the first message.
  std::vector<std::string> videos;  // Folders of frames, which follow those.
  double frames_per_second = 2;
  bool raw = false;
  bool json = false;
  int64_t max_new_tokens = 256;
  int64_t replies = 1;  // For each prompt.
  std::optional<uint64_t> seed;
};

// The options of `proa extract`.
struct ExtractOptions {
  DeploymentOptions deployment{.sequences = 8};
  std::string schema;
  std::vector<std::string> inputs;
  std::string score, rows_from;  // doccano exports.
  std::string encoding;
  int64_t window = 0;
  bool json = false;
};

// The options of `proa predict`.
struct PredictOptions {
  std::string model;
  std::vector<std::string> inputs;
  std::string output;
  std::string device = "auto";
  int64_t top_k = 5;
  int64_t batch_size = 16;
  bool truncate = false;
  bool bf16 = false;
  bool int8 = false;
  std::string language;
  std::string columns, encoding;
  bool json = false;
};

// What a shell needs to know of a command.
struct CommandInfo {
  std::string name, summary;
  std::vector<std::string> flags;
  bool takes_recipe = false;
};

// Prints a line of JSON at once.
void print_line(const Json& value);

// Removes each KEY=VALUE with this key from the words, and puts the last one's value in `value`.
void take_key(std::vector<std::string>& words, std::string_view key, std::string& value);

// Points this process's downloads at the recipe's cache_dir.
void use_cache_dir(const Recipe& recipe);

// Parses a recipe, and uses its cache_dir.
Recipe take_recipe(const std::vector<std::string>& arguments,
                   std::vector<std::string>* given_keys = nullptr);

// These run the commands. Each reports failure by throwing.
void run_train(const RecipeOptions& options);
void run_eval(const RecipeOptions& options);
void run_merge(const RecipeOptions& options);
void run_data(const RecipeOptions& options);
void run_plan(const RecipeOptions& options);
void run_export(const RecipeOptions& options);
void run_prune(const RecipeOptions& options);
void run_tokenize(const TokenizeOptions& options);
void run_devices(const DevicesOptions& options);
void run_generate(const GenerateOptions& options, const CommandLine& words);
void run_chat(const GenerateOptions& options);
void run_serve(const DeploymentOptions& deployment, const ServerOptions& options,
               const CommandLine& words);
void run_predict(const PredictOptions& options);
void run_predict_task(const PredictOptions& options);
void run_auto(const AutoOptions& options);
void run_studio(const StudioOptions& options);
void run_completion(const std::string& shell, const std::vector<CommandInfo>& commands);
void run_models(bool json);
void run_extract(const ExtractOptions& options);

}  // namespace proa
