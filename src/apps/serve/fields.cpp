#include "apps/serve/fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace proa {
namespace {

using enum Fields;

// Fields that are treated alike. Null is the same as no field.
struct Row {
  std::vector<Fields> places;
  std::string_view names;
  std::string_view accepted;  // A JSON list of values.
};

constexpr std::string_view kEnforced;  // Any value: the code that reads it checks it.
constexpr std::string_view kHarmless;  // Any value: none changes the reply.
constexpr std::string_view kRefused = "[]";
// What Proa lacks is accepted only with the value that turns it off.
constexpr std::string_view kFalse = "[false]", kTrue = "[true]", kZero = "[0]", kOne = "[1]";
constexpr std::string_view kEmpty = R"(["", [], {}])";

// The request fields of OpenAI (its client 2.8), vLLM 0.36 and llama.cpp's server.
const std::vector<Row>& rows() {
  static const std::vector<Fields> both{chat, completion};
  static const std::vector<Row> table{
      // OpenAI
      {{chat, completion, task}, "model user", kEnforced},
      {both,
       "frequency_penalty logit_bias logprobs max_completion_tokens max_tokens n presence_penalty "
       "response_format seed stop stream stream_options temperature top_p",
       kEnforced},
      {{chat},
       "messages parallel_tool_calls reasoning_effort tool_choice tools top_logprobs",
       kEnforced},
      {{completion}, "echo prompt", kEnforced},
      {{task}, "dimensions encoding_format input language top_k truncate", kEnforced},
      {both,
       "metadata prediction prompt_cache_key prompt_cache_retention safety_identifier service_tier "
       "store",
       kHarmless},
      {{chat}, "echo", kFalse},
      {both, "best_of", kOne},
      {both, "functions suffix", kEmpty},
      {{chat}, "audio function_call web_search_options", kRefused},
      {{chat}, "modalities", R"([["text"]])"},
      {{chat}, "verbosity", R"(["medium"])"},
      {{stream_options}, "include_usage", kEnforced},
      {{stream_options}, "include_obfuscation", kHarmless},
      {{message},
       "content name reasoning reasoning_content role thinking tool_call_id tool_calls",
       kEnforced},
      {{message}, "annotations parsed", kHarmless},  // Clients send back what they were given.
      {{message}, "audio function_call refusal", kEmpty},
      {{message, part, tool}, "cache_control", kHarmless},
      {{part}, "fps image_url text type video", kEnforced},
      {{image_url}, "url", kEnforced},
      {{image_url}, "detail", R"(["auto", "high"])"},
      {{call}, "function id", kEnforced},
      {{call}, "index", kHarmless},
      {{called_function}, "arguments name", kEnforced},
      {{called_function}, "parsed_arguments", kHarmless},
      {{tool, tool_choice}, "function", kEnforced},
      {{call, tool, tool_choice}, "type", R"(["function"])"},
      {{function}, "description name parameters strict", kEnforced},
      {{response_format}, "json_schema schema type", kEnforced},
      {{json_schema}, "schema strict", kEnforced},
      {{json_schema}, "description name", kHarmless},

      // OpenAI's Responses API, with the sampling fields that vLLM adds to it
      {{responses},
       "chat_template_kwargs input instructions max_output_tokens min_p model parallel_tool_calls "
       "reasoning repetition_penalty seed stream stream_options temperature text tool_choice tools "
       "top_k top_p user",
       kEnforced},
      // The limit on calls counts only those of hosted tools.
      {{responses},
       "max_tool_calls metadata prompt_cache_key prompt_cache_retention safety_identifier "
       "service_tier store",
       kHarmless},
      {{responses}, "conversation previous_response_id prompt", kRefused},
      {{responses}, "background", kFalse},
      {{responses}, "top_logprobs", kZero},
      {{responses}, "truncation", R"(["disabled"])"},
      {{responses}, "include", R"([[], ["reasoning.encrypted_content"]])"},
      {{input_message, input_reasoning, input_call, input_result}, "id status type", kHarmless},
      {{input_message}, "content role", kEnforced},
      {{input_reasoning}, "content summary", kEnforced},
      {{input_reasoning}, "encrypted_content", kEmpty},
      {{input_call}, "arguments call_id name", kEnforced},
      {{input_call}, "parsed_arguments", kHarmless},
      {{input_result}, "call_id output", kEnforced},
      {{input_part}, "image_url text", kEnforced},
      {{input_part}, "annotations logprobs parsed", kHarmless},
      {{input_part}, "detail", R"(["auto", "high"])"},
      {{input_part},
       "type",
       R"(["input_text", "output_text", "input_image", "reasoning_text", "summary_text"])"},
      {{flat_tool}, "description name parameters strict", kEnforced},
      {{flat_choice}, "name", kEnforced},
      {{flat_tool, flat_choice}, "type", R"(["function"])"},
      {{reasoning}, "effort", kEnforced},
      {{reasoning}, "generate_summary summary", R"(["auto"])"},
      {{text}, "format", kEnforced},
      {{text}, "verbosity", R"(["medium"])"},
      {{Fields::format}, "description name schema strict type", kEnforced},

      // vLLM
      {both,
       "guided_choice guided_json guided_regex ignore_eos min_p min_tokens repetition_penalty "
       "stop_token_ids "
       "structured_outputs top_k",
       kEnforced},
      {{chat}, "chat_template_kwargs", kEnforced},
      {{structured_outputs}, "choice json json_object regex", kEnforced},
      {{chat, completion, task}, "request_id session_id", kHarmless},
      {both, "guided_decoding_backend stream_interval", kHarmless},
      {{part}, "uuid", kHarmless},
      {{chat, completion, task}, "priority", kZero},
      {{chat, completion, task},
       "cache_salt padding truncate_prompt_tokens truncation_side",
       kRefused},
      {both,
       "allowed_token_ids chat_template ec_transfer_params guided_grammar "
       "guided_whitespace_pattern kv_transfer_params prompt_embeds prompt_logprobs "
       "repetition_detection structural_tag",
       kRefused},
      {both,
       "bad_words documents logits_processors logprob_token_ids media_io_kwargs "
       "mm_processor_kwargs vllm_xargs",
       kEmpty},
      {both,
       "continue_final_message include_stop_str_in_output return_mm_kwargs return_prompt_text "
       "return_token_ids return_token_offsets return_tokens_as_token_ids return_weight_versions "
       "use_beam_search watermarking",
       kFalse},
      {both,
       "add_generation_prompt include_reasoning skip_special_tokens spaces_between_special_tokens",
       kTrue},
      {both, "length_penalty", kOne},
      {both, "routed_experts_prompt_start", kZero},
      {both, "mm_payload", R"(["tensors"])"},
      {{chat}, "add_special_tokens", kFalse},
      {{completion, task}, "add_special_tokens", kTrue},
      {{task}, "normalize use_activation", kRefused},
      {{task}, "embed_dtype", R"(["float32"])"},
      {{task}, "endianness", R"(["native", "little"])"},
      {{stream_options}, "continuous_usage_stats", kFalse},
      {{function}, "defer_loading", kFalse},
      {{structured_outputs}, "grammar structural_tag whitespace_pattern", kRefused},
      {{structured_outputs}, "disable_additional_properties disable_any_whitespace", kFalse},

      // llama.cpp
      {both, "json_schema n_predict", kEnforced},
      {both,
       "backend_sampling cache_prompt id_slot n_cache_reuse speculative.n_max speculative.n_min "
       "speculative.ngram_min_hits speculative.ngram_size_m speculative.ngram_size_n "
       "speculative.p_min speculative.type sse_ping_interval",
       kHarmless},
      // These only tune something that must be off.
      {both,
       "adaptive_decay dry_allowed_length dry_base dry_penalty_last_n dry_sequence_breakers "
       "dynatemp_exponent grammar_lazy grammar_type mirostat_eta mirostat_tau n_discard n_keep "
       "reasoning_budget_end_tag reasoning_budget_end_tags reasoning_budget_message "
       "reasoning_budget_start_tag repeat_last_n xtc_threshold",
       kHarmless},
      {both, "dry_multiplier dynatemp_range min_keep mirostat n_indent n_probs xtc_probability",
       kZero},
      {both, "n_cmpl repeat_penalty typical_p", kOne},
      {both,
       "adaptive_target reasoning_budget_tokens t_max_predict_ms t_max_prompt_ms "
       "thinking_budget_tokens thinking_token_budget top_n_sigma",
       "[-1]"},
      {both,
       "post_sampling_probs reasoning_control return_progress return_tokens timings_per_token "
       "verbose",
       kFalse},
      {both, "grammar grammar_triggers lora preserved_tokens response_fields", kEmpty},
      {both, "samplers", kRefused},
      {both, "reasoning_format", R"(["auto", "deepseek"])"},
      {{task}, "embd_normalize", kRefused},
  };
  return table;
}

const auto& accepted_values() {
  static const auto index = [] {
    std::map<std::pair<Fields, std::string>, std::string_view> all;
    for (const auto& [places, names, accepted] : rows()) {
      for (const std::string& name : split_list(names, ' ')) {
        for (const Fields place : places) all[{place, name}] = accepted;
      }
    }
    return all;
  }();
  return index;
}

}  // namespace

void check_fields(const Config& object, Fields kind) {
  for (const auto& [name, value] : object.json().items()) {
    if (value.is_null()) continue;
    const auto found = accepted_values().find({kind, name});
    if (found == accepted_values().end())
      object.reject(name, "Proa knows no such field here, so it cannot obey it; leave it out");
    if (found->second.empty()) continue;
    const Json accepted = Json::parse(found->second);
    if (std::ranges::count(accepted, value) > 0) continue;
    object.reject(name, accepted.empty() || found->second == kEmpty
                            ? "Proa does not implement this; leave it out"
                            : "Proa implements only " +
                                  (accepted.size() > 2 ? accepted : accepted[0]).dump());
  }
}

Config object_in(const Config& owner, std::string_view key, Fields kind) {
  Config object = owner.object(key);
  check_fields(object, kind);
  return object;
}

std::vector<Config> objects_in(const Config& owner, const std::string& key, Fields kind,
                               const std::string& place) {
  std::vector<Config> items;
  if (!owner.has(key)) return items;
  const Json& list = owner.json().at(key);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_object))
    owner.reject(key, "expected a list of objects");
  for (const Json& item : list) {
    const std::shared_ptr<const Json> borrowed(std::shared_ptr<void>(), &item);
    check_fields(items.emplace_back(borrowed, fmt::format("{}{}[{}].", place, key, items.size())),
                 kind);
  }
  return items;
}

}  // namespace proa
