#include "apps/cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "apps/cli/commands.h"
#include "apps/cli/examples.h"
#include "apps/cli/inference_recipe.h"
#include "apps/cli/key_flags.h"
#include "apps/cli/named_model.h"
#include "core/error.h"
#include "core/log.h"
#include "recipe/recipe.h"

namespace proa {
namespace {

void add_recipe_command(CLI::App& app, const char* name, const char* summary,
                        void (*run)(const RecipeOptions&)) {
  const auto options = std::make_shared<RecipeOptions>();
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("RECIPE", options->arguments,
                      run == run_train || run == run_merge
                          ? "A YAML file, then key=value overrides"
                          : "A YAML file, or a model's or run's folder, then key=value overrides");
  const CLI::Option* lists_keys =
      command->add_flag("--keys")->description("List all the keys, with their defaults");
  command->add_flag("--json", options->json, "Print JSON Lines");
  if (run == run_eval)
    command->add_flag("--rows", options->by_row, "Print each row's score as a line of JSON");
  command->callback([options, run, name, lists_keys] {
    if (lists_keys->count() > 0) return fmt::print("{}", recipe_help(name, true));
    options->arguments = with_named_model(name, options->arguments);
    run(*options);
  });
}

void add_tokenize_command(CLI::App& app) {
  const auto options = std::make_shared<TokenizeOptions>();
  CLI::App* command = app.add_subcommand(
      "tokenize", "Tokenize JSON Lines of {text} or {messages} from standard input");
  command->add_option("MODEL", options->model, "A folder or a Hugging Face id")->required();
  command->add_flag("--json", options->json, "Print JSON Lines (always on)");
  command->callback([options] { run_tokenize(*options); });
}

void add_devices_command(CLI::App& app) {
  const auto options = std::make_shared<DevicesOptions>();
  CLI::App* command = app.add_subcommand("devices", "List the devices, or check one");
  CLI::Option* check = command->add_flag("--check", options->check,
                                         "Run every op and a short training against the CPU");
  command
      ->add_option("DEVICE,--device", options->device,
                   "The one to check; by default the first after the CPU")
      ->needs(check);
  command->add_flag("--json", options->json, "Print JSON Lines");
  command->callback([options] { run_devices(*options); });
}

CLI::Validator between(int64_t least, int64_t most) {
  return CLI::Range(least, most).description("");
}

void add_models_command(CLI::App& app) {
  const auto json = std::make_shared<bool>();
  CLI::App* command =
      app.add_subcommand("models", "List families, tasks, checkpoints to try, and the cache");
  command->add_flag("--json", *json, "Print JSON Lines");
  command->callback([json] { run_models(*json); });
}

// `plain_words` are those after "--".
void add_predict_command(CLI::App& app, const CommandLine& plain_words) {
  const auto options = std::make_shared<PredictOptions>();
  CLI::App* command =
      app.add_subcommand("predict", "Classify, tag, embed or transcribe, or run a saved program");
  command->add_option("MODEL", options->model, "A folder, a Hugging Face id, or a program's file");
  // A list option would take JSON's brackets for its own, so the inputs come as extras.
  command->allow_extras();
  command->add_option("--top-k", options->top_k, "The labels to show")
      ->check(between(1, 1 << 24))
      ->capture_default_str();
  command->add_option("--batch-size", options->batch_size, "The inputs in one pass")
      ->check(between(1, 4096))
      ->capture_default_str();
  command->add_flag("--truncate", options->truncate,
                    "Read only the start of a text that is too long");
  command->add_option("--language", options->language,
                      "Of speech, such as en; by default, detected");
  command->add_option("--columns", options->columns,
                      "Such as text:Subject+Body; by default, as the model was trained");
  command->add_option("--encoding", options->encoding,
                      "Of files that are not Unicode, such as gbk");
  command->add_option("--output", options->output,
                      "A new .csv file for the rows with their answers, or a folder for a "
                      "program's .npy files");
  command->add_option("--device", options->device, "As the recipe key")->capture_default_str();
  command->add_flag("--bf16", options->bf16, "Multiply in bfloat16, where the device has that");
  command->add_flag("--int8", options->int8, "Multiply by the weights in 8-bit integers, on a CPU");
  command->add_flag("--json", options->json, "Print a line of JSON for each input or run");
  command->callback([options, command, &plain_words] {
    std::vector<std::string>& inputs = options->inputs;
    for (const std::string& word : command->remaining()) {
      if (word.starts_with("--")) throw CLI::ExtrasError({word});
      inputs.push_back(word);
    }
    take_key(inputs, "columns", options->columns);
    take_key(inputs, "encoding", options->encoding);
    inputs.insert(inputs.end(), plain_words.begin(), plain_words.end());
    if (options->model.empty()) {
      if (plain_words.empty()) throw CLI::RequiredError("MODEL");
      options->model = inputs.front();
      inputs.erase(inputs.begin());
    }
    run_predict(*options);
  });
}

CLI::App* add_deployed_command(CLI::App& app, const char* name, const char* summary,
                               DeploymentOptions& options) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("MODEL", options.model, "A model or adapter: a folder or a Hugging Face id")
      ->required();
  command->add_option("--template", options.chat_template, "A chat template's file or name");
  command->add_option("--device", options.device, "As the recipe key")->capture_default_str();
  command->add_flag_function(
      "--bf16,!--no-bf16", [&options](int64_t count) { options.bf16 = count > 0; },
      "Compute in bfloat16 or in float32; by default, bfloat16 on a GPU where it is faster");
  command->add_option("--speculate", options.speculate,
                      "Speculative decoding: ngram, mtp or a draft model");
  command->add_option("--guesses", options.draft_tokens, "The most draft tokens in a step")
      ->check(between(1, 16))
      ->capture_default_str();
  command
      ->add_option("--cache-tokens", options.cache_tokens,
                   "The tokens of all sequences; by default, up to 65536 that fit")
      ->check(between(1, 1 << 24));
  command
      ->add_option("--cache-type", options.cache_type,
                   "f32, bf16, f16 or int8; auto follows the arithmetic")
      ->capture_default_str();
  command->add_option("--prefill-chunk", options.chunk, "The tokens of a prompt in one pass")
      ->check(between(1, 8192))
      ->capture_default_str();
  return command;
}

// What generate, chat and serve share: a recipe or its keys, and the settings of sampling.
void add_inference_options(CLI::App& command, DeploymentOptions& options) {
  command.get_option("MODEL")->description(
      "A model or adapter, as a folder or a Hugging Face id; or a YAML recipe");
  command.add_option(
      "KEYS", options.layout,
      "Such as lora_path=DIR, enable_thinking=false or tensor_model_parallel_size=2");
  GenerationDefaults& defaults = options.defaults;
  command.add_option("--temperature", defaults.temperature, "0 takes the likeliest token");
  command.add_option("--top-p", defaults.top_p, "Sample from this much of the probability");
  command.add_option("--min-p", defaults.min_p, "Leave out tokens below this share of the best");
  command.add_option("--top-k", defaults.top_k, "Sample from this many tokens; 0 for all");
  command.add_option("--repetition-penalty", defaults.repetition_penalty,
                     "Above 1 discourages tokens already seen");
  command.add_option("--presence-penalty", defaults.presence_penalty, "As in OpenAI's API");
  command.add_option("--frequency-penalty", defaults.frequency_penalty, "As in OpenAI's API");
}

void add_allowed_sites(CLI::App& command, AllowedSites& allowed) {
  command
      .add_option("--allow-host", allowed.hosts, "A further name that requests may have as Host")
      ->allow_extra_args(false);
  command.add_option("--allow-origin", allowed.origins, "A site whose pages may send requests")
      ->allow_extra_args(false);
}

void add_serve_command(CLI::App& app, const CommandLine& words) {
  const auto deployment = std::make_shared<DeploymentOptions>(DeploymentOptions{.sequences = 16});
  const auto options = std::make_shared<ServerOptions>();
  CLI::App* command = add_deployed_command(app, "serve", "Serve OpenAI's API", *deployment);
  add_inference_options(*command, *deployment);
  command
      ->add_option("--max-new-tokens", deployment->defaults.max_new_tokens,
                   "The longest chat reply, unless a request says")
      ->check(between(1, INT32_MAX));
  command->add_option("--host", options->host, "The address to listen on")->capture_default_str();
  command->add_option("--port", options->port, "0 takes any free one")
      ->check(between(0, 65535))
      ->capture_default_str();
  command->add_option("--api-key", options->api_key, "What clients must send")
      ->envname("PROA_API_KEY");
  command->add_option("--name", deployment->name,
                      "What requests call the model; by default, MODEL");
  command
      ->add_option("--adapter", deployment->adapters,
                   "NAME=FOLDER: a further model on the same base")
      ->allow_extra_args(false);
  command->add_option("--alias", options->aliases, "NAME=A:9,B:1 splits traffic by weight")
      ->allow_extra_args(false);
  command->add_option("--max-sequences", deployment->sequences, "Replies made at once")
      ->check(between(1, 1024))
      ->capture_default_str();
  command->add_option("--max-queue", options->queue, "Further requests that may wait")
      ->check(between(0, 4096))
      ->capture_default_str();
  command->add_option("--max-body-bytes", options->body_bytes, "The largest request")
      ->check(between(1, 1 << 30))
      ->capture_default_str();
  command->add_option("--client-timeout", options->timeout_seconds, "Seconds to wait for a client")
      ->check(between(1, 86400))
      ->capture_default_str();
  add_allowed_sites(*command, options->allowed);
  command->callback([deployment, options, command, &words] {
    apply_inference_recipe(*command, *deployment);
    run_serve(*deployment, *options, words);
  });
}

void add_extract_command(CLI::App& app) {
  const auto options = std::make_shared<ExtractOptions>();
  CLI::App* command = add_deployed_command(app, "extract", "Find entities and relations in texts",
                                           options->deployment);
  command
      ->add_option("--schema", options->schema,
                   "Labels with commas, or JSON such as {\"Person\": [\"employer\"]}, or its file")
      ->required();
  CLI::Option* inputs = command->add_option(
      "INPUT", options->inputs, "Texts, text files or JSON Lines; by default, standard input");
  CLI::Option* score = command
                           ->add_option("--score", options->score,
                                        "Report precision, recall and F1 on a doccano export")
                           ->excludes(inputs);
  command
      ->add_option("--rows-from", options->rows_from, "Print training rows from a doccano export")
      ->excludes(inputs)
      ->excludes(score);
  command
      ->add_option("--window", options->window,
                   "The tokens of a text seen at once; by default, up to 8192")
      ->check(between(16, 1 << 20));
  command->add_option("--encoding", options->encoding,
                      "Of files that are not Unicode, such as gbk");
  command->add_flag("--json", options->json, "Print scores as JSON Lines");
  command->callback([options] {
    take_key(options->inputs, "encoding", options->encoding);
    run_extract(*options);
  });
}

CLI::App* add_generation_command(CLI::App& app, const char* name, const char* summary,
                                 GenerateOptions& options) {
  CLI::App* command = add_deployed_command(app, name, summary, options.deployment);
  command->add_option("--system", options.system, "A system message");
  command->add_option("--max-new-tokens", options.max_new_tokens, "The longest reply")
      ->capture_default_str();
  add_inference_options(*command, options.deployment);
  command->add_option("--seed", options.seed, "Makes sampling repeatable");
  command->add_flag("--json", options.json, "Print each reply as a line of JSON");
  command
      ->add_option("--image", options.images, "A file to show before the message; may be repeated")
      ->allow_extra_args(false);
  command->add_option("--video", options.videos, "The same for a folder of a video's frames")
      ->allow_extra_args(false);
  command->add_option("--fps", options.frames_per_second, "How many of those frames make a second")
      ->capture_default_str();
  return command;
}

void add_auto_command(CLI::App& app) {
  const auto options = std::make_shared<AutoOptions>();
  CLI::App* command = app.add_subcommand("auto", "Check data, then choose, train and test a model");
  command->add_option("DATA", options->data, "A file or a folder")->required();
  command->add_option("KEYS", options->keys,
                      "Recipe keys for every trial, such as template=chatml");
  command->add_option("--minutes", options->minutes, "The time that it may take")
      ->check(CLI::Range(0.01, 1e6).description(""))
      ->capture_default_str();
  command->add_option("--output", options->output,
                      "A folder for the model, its recipe and a report");
  command->add_option("--model", options->model,
                      "The base; by default, one that fits the machine and the time");
  command->add_option("--task", options->hints.task,
                      "chat, preferences, text, text-classification, image-classification or "
                      "entities; by default, detected");
  command->add_option("--columns", options->hints.columns, "As the recipe key");
  command->add_option("--input-column", options->hints.input_column,
                      "The column that the model reads");
  command->add_option("--target-column", options->hints.target_column, "The column that it learns");
  command->add_option("--device", options->device, "As the recipe key")->capture_default_str();
  command->add_option("--seed", options->seed, "Of the splits and the training")
      ->check(between(0, INT32_MAX))
      ->capture_default_str();
  command->add_flag("--check", options->only_checks,
                    "Only check; with --output, write the splits and a recipe");
  command->add_flag("--overwrite", options->overwrites, "Replace an earlier search in --output");
  command->add_flag("--json", options->json, "Print the result as a line of JSON");
  command->callback([options] { run_auto(*options); });
}

void add_studio_command(CLI::App& app) {
  const auto options = std::make_shared<StudioOptions>();
  CLI::App* command = app.add_subcommand("studio", "Open the web interface");
  command->add_option("WORKSPACE,--workspace", options->workspace, "The folder for data and runs")
      ->capture_default_str();
  command->add_option("--port", options->port, "0 takes any free one")
      ->check(between(0, 65535))
      ->capture_default_str();
  command->add_option("--model", options->model,
                      "The base to suggest, which may be outside the workspace");
  command->add_option("--webhook", options->webhook, "An address to POST to when a run ends");
  command
      ->add_option("--max-upload-bytes", options->upload_bytes,
                   "The largest file or folder to take")
      ->check(between(1, int64_t{1} << 50))
      ->capture_default_str();
  command->add_flag("--no-browser", options->opens_no_browser, "Only print the address");
  add_allowed_sites(*command, options->allowed);
  command->callback([options] { run_studio(*options); });
}

void add_completion_command(CLI::App& app) {
  const auto shell = std::make_shared<std::string>();
  CLI::App* command =
      app.add_subcommand("completion", "Print a script that completes commands, flags and keys");
  command->add_option("SHELL", *shell, "bash, zsh or fish")->required();
  command->callback([shell, &app] {
    std::vector<CommandInfo> commands;
    for (const CLI::App* each : app.get_subcommands({})) {
      CommandInfo& info =
          commands.emplace_back(CommandInfo{each->get_name(), each->get_description()});
      info.takes_recipe = each->get_option_no_throw("RECIPE") != nullptr;
      for (const CLI::Option* option : each->get_options()) {
        for (const std::string& name : option->get_lnames()) info.flags.push_back("--" + name);
      }
    }
    run_completion(*shell, commands);
  });
}

// The examples come last, where a terminal leaves them in sight.
void add_examples(CLI::App& command) {
  const bool takes_recipe = command.get_option_no_throw("RECIPE") != nullptr;
  command.footer([takes_recipe, name = command.get_name()] {
    return (takes_recipe ? recipe_help(name, false) + "\n" : "") + std::string(examples_for(name));
  });
}

}  // namespace

bool parse_and_run(int argc, char** argv) {
  CLI::App app("Proa trains and runs Hugging Face models.", "proa");
  app.set_version_flag("--version", "proa " PROA_VERSION);
  app.require_subcommand(0, 1);
  add_auto_command(app);
  add_studio_command(app);
  add_recipe_command(app, "train", "Train a model or an adapter", run_train);
  add_recipe_command(app, "eval", "Score a model on evaluation data", run_eval);
  add_recipe_command(app, "data", "Show rows as the model sees them", run_data);
  add_recipe_command(app, "plan", "Predict a run's memory and work from config.json", run_plan);
  add_recipe_command(
      app, "export",
      "Write a model with its adapter merged: plain, quantized, or as GGUF, ONNX or a program",
      run_export);
  add_recipe_command(app, "prune", "Drop the least important layers, heads, channels or experts",
                     run_prune);
  add_recipe_command(app, "merge", "Merge several models or adapters into one", run_merge);
  const CommandLine words(argv + 1, argv + argc);
  // CLI11 would hand what follows "--" back to the top command.
  const auto options_end =
      argc > 1 && words[0] == "predict" ? std::ranges::find(words, "--") : words.end();
  const CommandLine plain_words(options_end + (options_end != words.end() ? 1 : 0), words.end());
  add_predict_command(app, plain_words);
  add_models_command(app);
  add_tokenize_command(app);
  add_devices_command(app);

  add_serve_command(app, words);
  add_extract_command(app);
  GenerateOptions options;
  CLI::App* generate =
      add_generation_command(app, "generate", "Answer a prompt, or each row of a file", options);
  CLI::Option* prompt =
      generate->add_option("--prompt", options.prompt, "What to answer or continue");
  generate->add_option("--input", options.input, "A data file with a prompt in each row")
      ->excludes(prompt)
      ->excludes("--image")
      ->excludes("--video");
  generate->add_option("--columns", options.columns,
                       "Such as prompt:Subject+Body; by default, as the model was trained");
  generate->add_option("-n,--replies", options.replies, "The replies to each prompt")
      ->check(between(1, 4096))
      ->capture_default_str();
  generate->add_flag("--raw", options.raw, "Continue the text without the chat template");
  generate->callback([&] {
    if (prompt->empty() && options.input.empty()) throw CLI::RequiredError("--prompt or --input");
    take_key(options.deployment.layout, "columns", options.columns);
    take_key(options.deployment.layout, "encoding", options.encoding);
    apply_inference_recipe(*generate, options.deployment);
    run_generate(options, words);
  });
  CLI::App* chat = add_generation_command(app, "chat", "Talk to a model", options);
  chat->callback([&] {
    apply_inference_recipe(*chat, options.deployment);
    run_chat(options);
  });

  add_completion_command(app);
  add_examples(app);
  for (CLI::App* command : app.get_subcommands({})) add_examples(*command);

  try {
    CommandLine reversed = with_keys_for_flags(app, {words.begin(), options_end});
    std::ranges::reverse(reversed);  // CLI11 takes words from the back.
    app.parse(reversed);
  } catch (const CLI::Success& request) {
    return app.exit(request) == 0;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> named = app.get_subcommands();
    throw InputError("{}; see proa {}--help", error.what(),
                     named.empty() ? "" : named[0]->get_name() + " ");
  }
  if (app.get_subcommands().empty()) log_line("", app.help());
  return !app.get_subcommands().empty();
}

}  // namespace proa
