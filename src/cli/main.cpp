#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <thread>

#include "cli/commands.h"
#include "comm/launch.h"
#include "core/error.h"
#include "core/log.h"
#include "recipe/recipe.h"

namespace proa {
namespace {

constexpr int kBadInput = 2;

void add_recipe_command(CLI::App& app, const char* name, const char* summary,
                        void (*run)(const RecipeOptions&)) {
  const auto options = std::make_shared<RecipeOptions>();
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("RECIPE", options->arguments, "A YAML file, then key=value overrides");
  command->add_flag("--json", options->json, "Print JSON Lines");
  command->footer(recipe_help);
  command->callback([options, run] { run(*options); });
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

CLI::App* add_generation_command(CLI::App& app, const char* name, const char* summary,
                                 GenerateOptions& options) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("MODEL", options.model, "A model or adapter: a folder or a Hugging Face id")
      ->required();
  command->add_option("--system", options.system, "A system message");
  command->add_option("--template", options.chat_template, "A chat template's file or name");
  command->add_option("--max-new-tokens", options.max_new_tokens, "The longest reply")
      ->capture_default_str();
  command->add_option("--temperature", options.temperature, "0 takes the likeliest token");
  command->add_option("--top-p", options.top_p, "Sample from this much of the probability");
  command->add_option("--top-k", options.top_k, "Sample from this many tokens; 0 for all");
  command->add_option("--repetition-penalty", options.repetition_penalty,
                      "Above 1 discourages tokens already seen");
  command->add_option("--seed", options.seed, "Makes sampling repeatable");
  command->add_option("--device", options.device, "As the recipe key")->capture_default_str();
  command->add_flag("--json", options.json, "Print each reply as a line of JSON");
  command->footer("Sampling defaults come from the model's generation_config.json.");
  return command;
}

// If all ranks have the same fault, the first reports it, and the launcher ends the rest meanwhile.
void report(std::string_view fault) {
  if (launched_rank() == 0) return log_line("error: ", fault);
  std::this_thread::sleep_for(std::chrono::seconds(3));
  log_line(fmt::format("error: rank {}: ", launched_rank()), fault);
}

int run(int argc, char** argv) {
  CLI::App app("Proa trains and runs Hugging Face models.", "proa");
  app.set_version_flag("--version", "proa " PROA_VERSION);
  app.require_subcommand(0, 1);
  add_recipe_command(app, "train", "Train a model or an adapter", run_train);
  add_recipe_command(app, "eval", "Score eval_dataset_path", run_eval);
  add_recipe_command(app, "data", "Show rows as the model sees them", run_data);
  add_recipe_command(app, "plan", "Predict a run's memory and work from config.json", run_plan);
  add_recipe_command(app, "export", "Write a model with its adapter merged, as safetensors or GGUF",
                     run_export);
  add_recipe_command(app, "merge", "Merge several models or adapters into one", run_merge);
  add_tokenize_command(app);
  add_devices_command(app);

  GenerateOptions options;
  CLI::App* generate = add_generation_command(app, "generate", "Answer one prompt", options);
  generate->add_option("--prompt", options.prompt, "What to answer or continue")->required();
  generate->add_flag("--raw", options.raw, "Continue the text without the chat template");
  generate->callback([&] { run_generate(options); });
  add_generation_command(app, "chat", "Talk to a model", options)->callback([&] {
    run_chat(options);
  });

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see proa --help", error.what());
  }
  if (app.get_subcommands().empty()) {
    log_line("", app.help());
    return kBadInput;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw Error("cannot write to standard output");
  }
  return 0;
}

}  // namespace
}  // namespace proa

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit then fails the write, which is reported.
  if (proa::launched_ranks() > 1) proa::settle_as_rank();
  try {
    return proa::run(argc, argv);
  } catch (const proa::InputError& error) {
    proa::report(error.what());
    return proa::kBadInput;
  } catch (const std::bad_alloc&) {
    proa::report("out of memory");
  } catch (const std::exception& error) {
    proa::report(error.what());
  }
  return 1;
}
