// Qwen4's language model with experts in every layer, and n-gram embeddings in some.
#include <set>

#include "core/random.h"
#include "models/families/family.h"

namespace proa {
namespace {

constexpr int64_t kMostNgramHeads = 1024;

int64_t next_prime(int64_t number) {
  const auto is_prime = [](int64_t n) {
    for (int64_t divisor = 2; divisor * divisor <= n; ++divisor) {
      if (n % divisor == 0) return false;
    }
    return n > 1;
  };
  while (!is_prime(++number)) {
  }
  return number;
}

// The `index`th layer's heads take the primes after `prime`, which is moved on.
NgramSpec ngrams_of(const Config& config, const ModelSpec& spec, int64_t index, int64_t& prime) {
  const int64_t length = config.size("ngram_size", 3);
  const int64_t heads = (length - 1) * config.size("heads_per_ngram", 8);
  const std::vector<int32_t> ends = config.token_ids("eos_token_id");
  if (ends.empty()) config.reject("eos_token_id", "n-gram embeddings need one");
  NgramSpec ngrams{.width = config.size("ple_embed_dim", spec.width),
                   .kernel = config.size("ple_conv_kernel_size", 4),
                   .shards = config.size("split_ngram_parts", 512),
                   .end_id = ends[0]};
  if (heads == 0 || heads > kMostNgramHeads || ngrams.width % heads != 0)
    config.reject("heads_per_ngram", "the heads of all n-grams must divide ple_embed_dim");
  for (int64_t head = 0; head < heads; ++head)
    ngrams.rows += ngrams.head_rows.emplace_back(prime = next_prime(prime));
  ngrams.rows = round_up(ngrams.rows, config.size("make_ngram_vocab_size_divisible_by", 128));
  if (ngrams.rows > INT32_MAX) config.reject("ngram_vocab_size_base", "the table is too large");

  // These are for a new model. They are odd, and their products with any id fit 63 bits.
  const uint64_t key = random_bits(config.count("seed", 1234), index);
  for (int64_t i = 0; i < length; ++i)
    ngrams.multipliers.push_back(
        static_cast<int64_t>(random_bits(key, i) % (INT64_MAX / spec.vocabulary - 1)) | 1);
  return ngrams;
}

}  // namespace

ModelSpec family::qwen4_moe_text(const Config& given) {
  const Config config = given.with_defaults(R"({"num_key_value_heads": 2, "indexer_n_heads": 4,
      "intermediate_size": 1, "norm_topk_prob": true})");
  config.require("decoder_sparse_step", "1");
  config.require("mlp_only_layers", "[]");
  ModelSpec spec = qwen4_like(config);
  add_qwen_experts(spec, config, true);
  const Shape listed = config.counts("ple_layer_ids");
  const double least_rows = config.positive("ngram_vocab_size_base", 2e7);
  if (least_rows > INT32_MAX) config.reject("ngram_vocab_size_base", "the table is too large");
  auto prime = static_cast<int64_t>(least_rows) - 1;
  for (int64_t index = 0; const int64_t number : std::set(listed.begin(), listed.end())) {
    if (number < 1 || number > spec.layers.size())
      config.reject("ple_layer_ids", "expected numbers from 1 to num_hidden_layers");
    spec.layers[number - 1].ngrams = ngrams_of(config, spec, index++, prime);
  }
  return spec;
}

}  // namespace proa
