#include "apps/cli/examples.h"

#include <map>

namespace proa {

std::string_view examples_for(std::string_view command) {
  static const std::map<std::string_view, std::string_view> kExamples{
      {"proa", R"(Examples:
  proa auto reviews.csv --minutes 5 --output tuned
  proa studio
  proa train --help)"},
      {"auto", R"(Examples:
  proa auto reviews.csv --minutes 5 --output tuned
  proa auto photos --model microsoft/resnet-50 --minutes 20 --output tuned
  proa auto chats.jsonl --check)"},
      {"studio", R"(Examples:
  proa studio
  proa studio projects --port 0 --no-browser)"},
      {"train", R"(Examples:
  proa train model_name_or_path=HuggingFaceTB/SmolLM2-135M-Instruct \
      train_dataset_path=chats.jsonl output_dir=tuned
  proa train lora.yaml learning_rate=2e-4
  proa train lora.yaml --learning_rate 2e-4)"},
      {"eval", R"(Examples:
  proa eval tuned
  proa eval tuned metrics=number,rouge_l
  proa eval tuned eval_dataset_path=test.jsonl --rows)"},
      {"data", R"(Examples:
  proa data lora.yaml
  proa data lora.yaml packing=true --json)"},
      {"plan", R"(Examples:
  proa plan lora.yaml
  proa plan lora.yaml nproc=8 parallel=auto)"},
      {"export", R"(Examples:
  proa export tuned export_path=merged
  proa export tuned export_path=tuned.gguf quant_type=q8_0)"},
      {"prune", R"(Examples:
  proa prune tuned train_dataset_path=chats.jsonl keep_layers=0.75 export_path=pruned
  proa prune lora.yaml keep_mlp=0.5 keep_heads=0.67 export_path=pruned --json)"},
      {"merge", R"(Examples:
  proa merge model_path_list=first,second output_path=blend
  proa merge model_path_list=first,second output_path=blend merge_method=slerp)"},
      {"predict",
       R"(INPUT... follows MODEL: files, folders or texts; by default, the lines of standard input.
A program takes a .npy file, a JSON file or JSON itself for each argument. -- ends the options.

Examples:
  proa predict dslim/bert-base-NER "Ada Lovelace was born in London."
  proa predict microsoft/resnet-50 photos --json)"},
      {"models", R"(Examples:
  proa models)"},
      {"tokenize", R"(Examples:
  proa tokenize HuggingFaceTB/SmolLM2-135M-Instruct < chats.jsonl)"},
      {"devices", R"(Examples:
  proa devices
  proa devices --check cuda)"},
      {"serve", R"(Examples:
  proa serve tuned --port 8000
  proa serve HuggingFaceTB/SmolLM2-135M-Instruct --adapter pirate=tuned)"},
      {"extract", R"(Examples:
  proa extract tuned --schema Person,Place "Ada Lovelace was born in London.")"},
      {"generate", R"(Sampling defaults come from the model's generation_config.json.

Examples:
  proa generate tuned --prompt "What is Proa?" --temperature 0
  proa generate openai-community/gpt2 --raw --prompt "Once upon a time")"},
      {"chat", R"(Sampling defaults come from the model's generation_config.json.

Examples:
  proa chat tuned --system "Answer briefly."
  proa chat inference.yaml)"},
      {"completion", R"(Examples:
  source <(proa completion bash)
  source <(proa completion zsh)
  proa completion fish | source)"},
  };
  return kExamples.at(command);
}

}  // namespace proa
