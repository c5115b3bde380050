#include "convert/merge.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "convert/blend.h"
#include "convert/export.h"
#include "core/log.h"
#include "core/random.h"
#include "engine/compiler/evaluate.h"
#include "models/companions.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

// A model's tensors by transformers' names, with any adapter added.
class Input {
 public:
  explicit Input(const std::string& name)
      : path(name), model(as_exported(locate_model(name, "", ModelParts::all)), Weights::stored) {
    std::map<std::string, SavedTensor> changed;
    for (SavedTensor& tensor : files.tensors) {
      if (tensor.make) changed[tensor.name] = tensor;
    }
    const DType decoded = model.declared_dtype(DType::bf16);
    for (const auto& [canonical, entry] : model.stored.entries()) {
      auto own = changed.extract(entry.name);
      const DType dtype =
          entry.quant_format != QuantFormat::none ? decoded : entry.data->second.type.dtype;
      const StoredTensor& data = entry.data->second;
      const auto read = [this, &entry = entry, &data] {
        return entry.quant_format != QuantFormat::none ? model.stored.read(entry)
                                                       : joined({data}, data.type);
      };
      tensors[canonical] = own ? own.mapped() : source_of(entry.name, {dtype, entry.shape}, read);
    }
    tensors.merge(changed);
  }

  Tensor read(const std::string& name) const { return tensors.at(name).make(); }

  std::string path;
  Model model;
  ModelFiles files = model.merged_files(false);
  std::map<std::string, SavedTensor> tensors;
};

void check_settings(const Recipe& recipe) {
  const size_t count = recipe.model_path_list.size();
  const std::vector<double>& weights = recipe.weight_list;
  const MergeMethod method = recipe.merge_method;
  const auto refuse_if = [](bool is_wrong, std::string_view fault) {
    if (is_wrong) throw InputError("{}", fault);
  };
  refuse_if(count < 2, "model_path_list needs two models or more; proa export merges one adapter");
  refuse_if(recipe.output_path.empty(), "there is nowhere to write the model; set output_path");
  refuse_if(!weights.empty() && weights.size() != count,
            fmt::format("weight_list has {} weight(s) for {} models", weights.size(), count));
  refuse_if(recipe.normalize && !weights.empty() &&
                std::fabs(std::reduce(weights.begin(), weights.end())) < 1e-8,
            "weight_list adds up to 0, so it cannot be normalized; set normalize=false");
  refuse_if(method == MergeMethod::slerp && (count != 2 || !weights.empty()),
            "merge_method slerp takes two models, and slerp_alpha in place of weight_list");
  refuse_if(
      (method == MergeMethod::della || method == MergeMethod::della_linear) &&
          (recipe.epsilon / 2 >= recipe.reserve_p || recipe.reserve_p + recipe.epsilon / 2 > 1),
      "reserve_p, give or take half of epsilon, must lie between 0 and 1; lower epsilon");
}

// The methods that drop elements need a base. Adapters of one model have one.
std::string base_of(const std::deque<Input>& inputs, const Recipe& recipe) {
  const MergeMethod method = recipe.merge_method;
  if (!recipe.base_model_path.empty() || method == MergeMethod::linear ||
      method == MergeMethod::slerp)
    return recipe.base_model_path;
  const auto has_same_base = [&](const Input& input) {
    return input.model.lora && input.model.source.folder == inputs[0].model.source.folder;
  };
  if (std::ranges::all_of(inputs, has_same_base)) return inputs[0].model.source.folder;
  throw InputError("this merge_method works on differences from a base; set base_model_path");
}

void require_same_tensors(const Input& a, const Input& b) {
  for (const auto& [name, tensor] : a.tensors) {
    const auto other = b.tensors.find(name);
    if (other == b.tensors.end()) {
      throw InputError("{} has the tensor {}, but {} does not; the models must be built alike",
                       a.path, tensor.name, b.path);
    }
    if (other->second.type.shape != tensor.type.shape) {
      throw InputError("tensor {} is {} in {}, but {} in {}; the models must be built alike", name,
                       to_string(tensor.type.shape), a.path, to_string(other->second.type.shape),
                       b.path);
    }
    if (kind_of(tensor.type.dtype) != Kind::real &&
        to_vector<int64_t>(a.read(name)) != to_vector<int64_t>(b.read(name)))
      throw InputError("{} and {} differ in {}, a table that cannot be merged", a.path, b.path,
                       name);
  }
}

// Each row of a classifier's head must mean the same in both.
void require_same_labels(const Input& a, const Input& b) {
  const LabelSet& first = a.model.network.spec().head.labels;
  const LabelSet& second = b.model.network.spec().head.labels;
  if (first.problem == second.problem && first.names == second.names) return;
  const auto describe_labels = [](const LabelSet& labels) {
    return fmt::format("{} of [{:.200}]", name_of(labels.problem),
                       fmt::to_string(fmt::join(labels.names, ", ")));
  };
  throw InputError("{} has a head for {}, but {} for {}; the labels must agree", a.path,
                   describe_labels(first), b.path, describe_labels(second));
}

void require_same_tokens(const Input& a, const Input& b) {
  const auto load = [](const Input& input) {
    const fs::path folder = input.model.source.tokenizer_folder();
    return has_tokenizer_json(folder) ? std::optional(Tokenizer::load(folder)) : std::nullopt;
  };
  const std::optional<Tokenizer> first = load(a);
  const std::optional<Tokenizer> second = load(b);
  for (int32_t id = 0; first && second && id < std::max(first->size(), second->size()); ++id) {
    if (first->id_to_token(id) == second->id_to_token(id)) continue;
    throw InputError("token {} is \"{}\" in {}, but \"{}\" in {}; the tokenizers must agree", id,
                     first->id_to_token(id).value_or(""), a.path,
                     second->id_to_token(id).value_or(""), b.path);
  }
}

void write_config(const Input& first, const fs::path& folder) {
  first.files.write_config(folder);
  Json config = read_json_object(folder / "config.json");
  for (const char* key : {"quantization_config", "expert_dtype"}) config.erase(key);
  write_json(folder / "config.json", config);
}

}  // namespace

void merge_models(const Recipe& recipe) {
  check_settings(recipe);
  NewOutput staged("output_path", recipe.output_path);
  std::deque<Input> inputs;
  for (const std::string& path : recipe.model_path_list) inputs.emplace_back(path);
  const size_t count = inputs.size();
  if (const std::string base = base_of(inputs, recipe); !base.empty()) inputs.emplace_back(base);
  const Input& first = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) {
    require_same_tokens(first, inputs[i]);
    require_same_tensors(first, inputs[i]);
    require_same_tensors(inputs[i], first);
    require_same_labels(first, inputs[i]);
  }

  std::vector<TensorSource> merged;
  for (const auto& [name, own] : first.tensors) {
    const auto make = [&, &name = name, dtype = own.type.dtype] {
      show_status("merging " + name);
      Tensors values;
      for (size_t i = 0; i < count; ++i) values.push_back(inputs[i].read(name));
      const Tensor base = inputs.size() > count ? inputs.back().read(name) : Tensor();
      Tensor result = blend(values, base, dtype, recipe, named_key(recipe.seed, name));
      for (const Input& input : inputs) input.model.stored.release(name);
      return result;
    };
    merged.push_back(kind_of(own.type.dtype) == Kind::real ? source_of(own.name, own.type, make)
                                                           : own);
  }
  write_model_weights(staged.path(), merged, std::llround(recipe.export_size * 1e9));
  write_config(first, staged.path());
  save_companions(first.model.source, first.model.source.tokenizer_folder(), {}, staged.path());
  staged.commit();
}

}  // namespace proa
