// Hugging Face models and tokenizers, for your own loops. A name is a folder or a Hub id.
#pragma once

#include <filesystem>
#include <string>

#include "proa/state.h"

namespace proa::pretrained {

// A batch, as transformers takes it. What a model does not take stays empty.
struct Inputs {
  Tensor ids;             // Integers [batch, length].
  Tensor attention_mask;  // 0 at padding, on either side. A row gives what it would give alone.
  Tensor token_type_ids;  // 1 in the second text of a pair.
  Tensor media;           // Images [batch, 3, height, width], or speech [batch, bands, frames].
};

// The results of one pass. Each is computed only if it is read, and states are 0 at padding.
struct Outputs {
  Tensor output;         // The head's: logits for each token or row, or an embedding for each row.
  Tensor hidden_states;  // [batch, length, width], or [batch, width] for an image classifier.
  Tensors layer_states;  // The first layer's input, then each layer's output, before a final norm.
};

// A new LoRA adapter.
struct Adapter {
  int64_t rank = 8;
  std::optional<double> alpha;       // By default, twice the rank.
  std::vector<std::string> targets;  // The endings of layers' names; by default, all linear layers.
};

struct Message {
  std::string role, content;
};

// What is unset comes from the model's generation_config.json.
struct Generation {
  int64_t max_new_tokens = 256;
  std::optional<double> temperature;  // 0 takes the likeliest token.
  std::optional<int64_t> top_k;
  std::optional<double> top_p, min_p, repetition_penalty;
  std::optional<uint64_t> seed;  // By default it is drawn from proa::random.
  int64_t batch_size = 16;       // The most replies that are generated at a time.
  bool raw = false;              // Texts are continued as they are, without the chat template.
};

// A user's message, a conversation, or ids to continue.
using Prompt = std::variant<std::string, std::vector<Message>, std::vector<int32_t>>;

struct Reply {
  std::string text;
  std::vector<int32_t> ids;
  bool is_cut_short = false;  // It met a limit before its stop token.
};

class Tokenizer {
 public:
  explicit Tokenizer(const std::string& name);

  std::vector<int32_t> encode(std::string_view text, bool adds_special_tokens = true) const;
  std::string decode(std::span<const int32_t> ids, bool skips_special_tokens = false) const;

  struct Options {
    std::vector<std::string> pairs;     // If any, a second text for each.
    std::optional<int64_t> max_length;  // A longer input loses the end of its longer text.
    bool pads_left = false;
  };

  // Texts as one batch, with the special tokens, padded to the longest. The mask is boolean.
  Inputs operator()(const std::vector<std::string>& texts, const Options& options) const;
  Inputs operator()(const std::vector<std::string>& texts) const { return (*this)(texts, {}); }

  // The rest serves Proa itself, and may change.
  struct Parts;
  Parts& parts() const { return *parts_; }

 private:
  std::shared_ptr<Parts> parts_;
};

// Any model that Proa supports, or an adapter with its base. An encoder without a head gives
// embeddings. Copies share the model.
class Model {
 public:
  explicit Model(const std::string& name, const std::optional<Adapter>& new_adapter = {});

  // What can be trained, in float32, by its names in transformers or PEFT: the adapter if there is
  // one, and otherwise the weights.
  const NamedStates& states() const;

  // The base's other weights, by their names in transformers.
  std::vector<std::pair<std::string, Tensor>> frozen_weights() const;

  // In training, dropout is applied. Batch norm always uses its stored statistics.
  Outputs operator()(const Inputs& inputs, bool is_training = false) const;

  // transformers' mean loss. A language model's labels are unshifted, and by default the ids.
  // Padding and labels of -100 do not count. Training adds `balance` times the experts' balance
  // loss.
  Tensor loss(const Inputs& inputs, const Tensor& labels = {}, bool is_training = false,
              double balance = 1e-4) const;

  // Reads images or sounds as the model's preprocessor_config.json says, for Inputs::media.
  Tensor read_media(const std::vector<std::filesystem::path>& files) const;

  // Answers the prompts with the present weights, in batches over a cache of keys and values.
  std::vector<Reply> generate(const std::vector<Prompt>& prompts,
                              const Generation& settings = {}) const;

  // Writes the model or adapter into a folder that is new or empty, as training would.
  void save(const std::filesystem::path& folder) const;

  // The rest serves Proa itself, and may change.
  class Parts;
  explicit Model(std::shared_ptr<Parts> parts) : parts_(std::move(parts)) {}
  Parts& parts() const { return *parts_; }

 private:
  std::shared_ptr<Parts> parts_;
};

}  // namespace proa::pretrained
