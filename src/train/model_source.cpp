#include "train/model_source.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "core/strings.h"
#include "core/unicode.h"
#include "models/families/registry.h"
#include "models/quantize.h"
#include "recipe/fields.h"
#include "text/tokenizer/extend.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

QuantFormat quant_format_of(WeightQuantization quantization) {
  switch (quantization) {
    case WeightQuantization::nf4: return QuantFormat::nf4;
    case WeightQuantization::int8: return QuantFormat::int8;
    case WeightQuantization::int4: return QuantFormat::int4;
    default: return QuantFormat::none;
  }
}

void apply_quantization_keys(ModelSource& source, const Recipe& recipe) {
  const QuantFormat wanted = quant_format_of(recipe.weight_quantize_algo);
  if (source.quant_format == QuantFormat::none) source.quant_format = wanted;
  if (wanted != QuantFormat::none && wanted != source.quant_format) {
    throw InputError(
        "weight_quantize_algo is {}, but {} was trained on a base in {}; remove the key",
        name_of(wanted), source.adapter.string(), name_of(source.quant_format));
  }
  source.fp8 = recipe.fp8;
  if (source.fp8 && source.quant_format != QuantFormat::none) {
    throw InputError("fp8 would round a base in {} a second time; set it to false",
                     name_of(source.quant_format));
  }
}

std::vector<std::string> tokens_to_add(const Recipe& recipe) {
  std::vector<std::string> tokens = recipe.add_special_tokens;
  if (const std::string& path = recipe.new_special_tokens_path; !path.empty()) {
    const std::string text = read_file(path);
    const std::vector<std::string> lines =
        split_list(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0), '\n');
    if (lines.empty()) throw InputError("{}: has no tokens; write one on each line", path);
    tokens.insert(tokens.end(), lines.begin(), lines.end());
  }
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (find_invalid_utf8(tokens[i]) != std::string::npos)
      throw InputError("new special token {} is not UTF-8", i + 1);
  }
  return tokens;
}

// A run's result has its tokens already, and their trained rows must stay.
void add_tokens(ModelSource& source, const std::vector<std::string>& tokens,
                const std::string& named_tokenizer) {
  const fs::path own = source.tokenizer_folder();
  const fs::path used =
      named_tokenizer.empty() ? own : resolve_model(named_tokenizer, ModelParts::tokenizer);
  source.extended_tokenizer = extend_tokenizer(used, tokens);
  const Tokenizer extended = Tokenizer::load(*source.extended_tokenizer);
  const Tokenizer known = Tokenizer::load(has_tokenizer_json(own) ? own : used);
  TokenRange added{extended.size(), extended.size()};
  for (const std::string& token : tokens) {
    const std::optional<int32_t> id = extended.token_to_id(token);
    if (id && id != known.token_to_id(token)) added.begin = std::min<int64_t>(added.begin, *id);
  }
  if (used != own) added.begin = std::max<int64_t>(added.begin, Tokenizer::load(used).size());
  if (added.empty()) return;
  if (!source.adapter.empty()) {
    throw InputError(
        "{} was not trained with these new special tokens; merge it first with proa export",
        source.adapter.string());
  }
  source.new_tokens = added;
  inform("added {} special token(s), from id {}", added.end - added.begin, added.begin);
}

void fit_tokenizer(ModelSource& source, const std::string& named_tokenizer) {
  const bool is_own = named_tokenizer.empty() || source.extended_tokenizer;
  const int64_t tokens =
      Tokenizer::load(is_own ? source.tokenizer_folder()
                             : resolve_model(named_tokenizer, ModelParts::tokenizer))
          .size();
  const int64_t rows = source.merged_vocabulary();
  if (tokens <= (source.adapter.empty() ? rows : source.spec().vocabulary)) return;
  if (!source.adapter.empty()) {
    throw InputError(
        "resize_vocab: {} has fewer tokens than the tokenizer; merge it first with proa export",
        source.adapter.string());
  }
  source.new_tokens = {source.new_tokens.empty() ? rows : std::min(rows, source.new_tokens.begin),
                       tokens};
  inform("the model's {} tokens grow to the tokenizer's {}", rows, tokens);
}

// What the model has for one of model_config_keys(), as JSON.
std::string model_setting(const ModelSource& source, const std::string& key) {
  const Config config = source.config();
  if (key == "multi_latent_attention" || key == "use_qk_norm") {
    const auto has_it = [&](const LayerSpec& layer) {
      if (const auto* plain = std::get_if<AttentionSpec>(&layer.mixer))
        return key == "use_qk_norm" && plain->qk_norm != QkNorm::none;
      return !std::holds_alternative<DeltaNetSpec>(layer.mixer) &&
             !std::holds_alternative<ShortConvSpec>(layer.mixer);
    };
    return std::ranges::any_of(describe(config).layers, has_it) ? "true" : "false";
  }
  const Config text = config.object("text_config").has(key) ? config.object("text_config") : config;
  const Json value = text.json().value(key, Json());
  return value.is_string() ? value.get<std::string>() : to_json_line(value);
}

void check_model_config(const ModelSource& source, const Recipe& recipe) {
  for (const auto& [key, wanted] : recipe.model_config) {
    const std::string own = model_setting(source, key);
    if (is_null_or({.text = wanted}, own)) continue;
    throw InputError(
        "{} is {:.80} in the recipe, but {:.80} in {}, whose config.json alone describes it; "
        "remove "
        "the key",
        key, wanted, own, source.name);
  }
}

}  // namespace

ModelSource model_source(const Recipe& recipe, ModelParts parts, std::string_view job) {
  const std::vector<std::string> tokens = tokens_to_add(recipe);
  if ((!tokens.empty() || recipe.resize_vocab) && parts == ModelParts::config)
    parts = ModelParts::tokenizer;
  ModelSource source = locate_model(recipe.model_name_or_path, recipe.lora_path, parts, job);
  check_model_config(source, recipe);
  if (recipe.create_new_adapter && recipe.do_train) merge_as_it_loads(source);
  source.least_image_pixels = recipe.image_min_pixels;
  apply_quantization_keys(source, recipe);
  source.most_image_pixels = recipe.image_max_pixels;
  if (!tokens.empty()) add_tokens(source, tokens, recipe.tokenizer_name_or_path);
  if (recipe.resize_vocab) fit_tokenizer(source, recipe.tokenizer_name_or_path);
  return source;
}

}  // namespace proa
