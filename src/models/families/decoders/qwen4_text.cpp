// Qwen4's language model is Qwen3.5's with sparse attention, and a residual of several gated
// streams.
#include "models/families/family.h"

namespace proa {

ModelSpec qwen4_like(const Config& config) {
  config.require("indexer_kv_heads", "1");
  ModelSpec spec = qwen_hybrid(config);
  const int64_t run = config.size("indexer_compress_ratio", 4);
  const int64_t budget = config.size("indexer_budget", 2048);
  if (budget % run != 0) config.reject("indexer_compress_ratio", "it must divide indexer_budget");
  const IndexerSpec indexer{config.size("indexer_n_heads"), config.size("indexer_head_dim", 256),
                            budget / run};
  const bool sigmoid_gate =
      config.choice<bool>("output_gate_type", config.text("output_gate_type", "silu"),
                          {{"silu", false}, {"sigmoid", true}});
  for (LayerSpec& layer : spec.layers) {
    if (auto* delta_net = std::get_if<DeltaNetSpec>(&layer.mixer)) {
      delta_net->sigmoid_gate = sigmoid_gate;
      continue;
    }
    AttentionSpec& attention = layer.attention();
    if (indexer.head_size < attention.rotary->channels())
      config.reject("indexer_head_dim", "expected at least the rotary channels");
    attention.indexer = indexer;
    attention.indexed_run = run;
  }
  spec.streams = {.count = config.size("hc_count", 4), .gate_rank = config.size("hc_lowrank", 320)};
  ModuleNames& names = spec.names;
  names.attention_norm = names.mlp_norm = names.final_norm = "";
  names.mixer_connection = "attn_hyper_connection";
  names.mlp_connection = "mlp_hyper_connection";
  names.last_connection = "hyper_connection_mixer";
  spec.storage.renames = {{".language_model.", "."}};
  return spec;
}

ModelSpec family::qwen4_text(const Config& config) {
  return qwen4_like(config.with_defaults(R"({"num_key_value_heads": 2, "indexer_n_heads": 16})"));
}

}  // namespace proa
