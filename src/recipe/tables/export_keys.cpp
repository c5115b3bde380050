// The keys of the commands that write a model: export, prune and merge.
#include "recipe/tables/tables.h"

namespace proa::tables {

std::vector<Key> export_keys() {
  return {
      {"export_path", text_field(&R::export_path, "a folder"), "Where proa export writes"},
      {"export_size", real_field(&R::export_size, kPositive),
       "The most GB in one shard of a language model"},
      {"export_format",
       choice_field(&R::export_format, {{"safetensors", ExportFormat::safetensors},
                                        {"gguf", ExportFormat::gguf},
                                        {"gguf_lora", ExportFormat::gguf_lora},
                                        {"program", ExportFormat::program},
                                        {"onnx", ExportFormat::onnx}}),
       "What proa export writes"},
      {"program_length", integer_field(&R::program_length, 1),
       "The tokens in each row of an exported program"},
      {"quant_type",
       choice_field(&R::quant_type, {{"none", QuantType::none},
                                     {"f16", QuantType::f16},
                                     {"q8_0", QuantType::q8_0},
                                     {"q6_k", QuantType::q6_k},
                                     {"q5_k_m", QuantType::q5_k_m},
                                     {"q4_k_m", QuantType::q4_k_m},
                                     {"q4_0", QuantType::q4_0},
                                     {"q4_k", QuantType::q4_k},
                                     {"weight_only_int8", QuantType::int8},
                                     {"weight_only_int4", QuantType::int4},
                                     {"a8w8", QuantType::a8w8},
                                     {"a8w4", QuantType::a8w4},
                                     {"a8w8_fp8", QuantType::fp8}}),
       "The type of an export's matrices",
       {},
       "f16 for GGUF"},
      {"group_size", integer_field(&R::group_size, 32, 1024),
       "The 4-bit weights that share a scale"},
      {"do_gptq", flag_field(&R::do_gptq),
       "Calibrate a quantized export by GPTQ, on the training data"},
      {"do_awq", flag_field(&R::do_awq), "Calibrate a quantized export by AWQ, before any GPTQ"},
      {"calibration_tokens", integer_field(&R::calibration_tokens, 16),
       "The most tokens to calibrate on"},
  };
}

std::vector<Key> pruning_keys() {
  constexpr Range kShare{.high = 1, .excludes_low = true};
  return {
      {"keep_layers", real_field(&R::keep_layers, kShare),
       "The share of the layers that proa prune keeps"},
      {"keep_mlp", real_field(&R::keep_mlp, kShare), "The share of each MLP's channels"},
      {"keep_heads", real_field(&R::keep_heads, kShare),
       "The share of each layer's attention heads"},
      {"keep_experts", real_field(&R::keep_experts, kShare), "The share of each layer's experts"},
  };
}

std::vector<Key> merge_keys() {
  using enum MergeMethod;
  return {
      {"merge_method",
       choice_field(&R::merge_method, {{"linear", linear},
                                       {"slerp", slerp},
                                       {"ties", ties},
                                       {"dare_linear", dare_linear},
                                       {"dare_ties", dare_ties},
                                       {"della_linear", della_linear},
                                       {"della", della}}),
       "How proa merge combines models"},
      {"model_path_list", list_field(&R::model_path_list, "folders or Hub ids"),
       "The models or adapters to merge"},
      {"base_model_path", text_field(&R::base_model_path, "a folder or a Hub id"),
       "The model whose differences from them are merged"},
      {"output_path", text_field(&R::output_path, "a folder"), "Where proa merge writes"},
      {"weight_list",
       numbers_field(&R::weight_list),
       "Each model's weight in the merge",
       {},
       "equal shares"},
      {"normalize", flag_field(&R::normalize), "Divide by the sum of the weights that count"},
      {"slerp_alpha", real_field(&R::slerp_alpha, kFraction),
       "How far slerp goes towards the second model"},
      {"slerp_dot_threshold", real_field(&R::slerp_dot_threshold, kBelowOne),
       "Above this cosine, slerp follows a straight line"},
      {"ties_elect_type", choice_field(&R::ties_counts_signs, {{"sum", false}, {"count", true}}),
       "Whether the sum or the count of the terms elects a sign"},
      {"reserve_p", real_field(&R::reserve_p, {.high = 1, .excludes_low = true}),
       "The share of elements that TIES, DARE and DELLA keep"},
      {"rescale", flag_field(&R::rescale),
       "Rescale the elements that are kept, to make up for those dropped"},
  };
}

}  // namespace proa::tables
