#include "convert/quantized_export.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "convert/export.h"
#include "convert/layer_walk.h"
#include "convert/quantized_tensors.h"
#include "core/log.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "models/companions.h"

namespace proa {
namespace {

using Entry = StoredModel::Entry;

// Layers that read one input, and the weights that make it, into which AWQ's factors are folded.
struct Junction {
  std::vector<std::string> readers;
  std::string maker;
  bool is_norm = true;
};

std::vector<Junction> junctions_in(const ModelSpec& spec, size_t index) {
  const ModuleNames& names = spec.names;
  const LayerSpec& layer = spec.layers[index];
  std::vector<Junction> all;
  const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
  if (attention != nullptr && !names.attention_norm.empty()) {
    Junction& junction = all.emplace_back(Junction{{}, names.attention_norm});
    for (const std::string& input : names.attention_inputs)
      junction.readers.push_back(names.attention + "." + input);
    if (attention->keys_as_values) junction.readers.resize(2);
    if (attention->keys_and_values == Sharing::takes) junction.readers.resize(1);
  }
  const auto* mlp = std::get_if<MlpSpec>(&layer.feed_forward);
  if (mlp == nullptr) return all;
  const std::string in_mlp = names.mlp + ".";
  const bool has_gate = mlp->gated && !names.gate.empty();
  if (has_gate && mlp->gating.limit == 0 && mlp->gating.up_offset == 0)
    all.push_back({{in_mlp + names.down}, in_mlp + names.up, false});
  if (names.mlp_norm.empty()) return all;
  all.push_back({{in_mlp + names.up}, names.mlp_norm});
  if (has_gate) all.back().readers.push_back(in_mlp + names.gate);
  return all;
}

// Each matrix is coded into a file of its own, because calibration goes layer by layer and the
// final file goes type by type.
class Quantizer {
 public:
  Quantizer(const QuantizedExport& job, fs::path scratch)
      : recipe_(job.recipe),
        model_(as_exported(job.source), Weights::stored),
        files_(model_.merged_files(false, true)),
        grid_(grid_for(recipe_.quant_type, recipe_.group_size, model_.declared_dtype(DType::bf16))),
        scratch_(std::move(scratch)) {
    if (model_.network.spec().vision)
      model_.config.reject("model_type", "quantizing a vision-language model is not implemented");
    for (const SavedTensor& tensor : files_.tensors) originals_[tensor.name] = &tensor;
    for (const Linear& layer : model_.network.linears) {
      if (can_code(layer)) coded_[layer.name] = &layer;
    }
    if (coded_.empty()) {
      model_.config.reject("model_type",
                           fmt::format("none of its layers can be quantized, which takes a matrix "
                                       "[out, in] with inputs in whole groups of {}",
                                       multiple()));
    }
    for (const auto& [name, layer] : coded_) {
      while (!fills_blocks(*layer, fp8_block_) && fp8_block_ > kInputRun) fp8_block_ /= 2;
    }
    inform("quantizing {} of the {} linear layers", coded_.size(), model_.network.linears.size());
  }

  void code_layers(std::span<const Example> calibration) {
    LayerWalk walk(model_, calibration);
    const ModelSpec& spec = model_.network.spec();
    for (size_t index = 0; index < spec.layers.size(); ++index) {
      if (stderr_is_terminal())
        show_status(fmt::format("layer {} of {}", index + 1, spec.layers.size()));
      const std::string prefix = layer_prefix(spec, index);
      if (!calibration.empty()) {
        for (const auto& [layer, sum] : walk.step(true))
          moments_[layer->name] = {sum.extent(0), sum.extent(1), to_vector<float>(sum)};
      }
      for (const Junction& junction :
           recipe_.do_awq ? junctions_in(spec, index) : std::vector<Junction>())
        rebalance(prefix, junction);
      for (auto each = coded_.lower_bound(prefix);
           each != coded_.end() && each->first.starts_with(prefix); ++each)
        code(*each->second);
      for (const auto& [entry, table] : edited_) {
        const TensorType& type = originals_.at(entry->name)->type;
        const Tensor value = cast(tensor(table.values, type.shape), type.dtype);
        set_aside(*entry, {source_with(entry->name, type, bytes_of(value))});
      }
      edited_.clear();
      moments_.clear();
      drop_coded(prefix);
    }
    if (stderr_is_terminal()) show_status("");
  }

  // For a model that takes no calibration, and whose layers may lie in several stacks.
  void code_all() {
    for (const auto& [name, layer] : coded_) {
      code(*layer);
      release_pages(model_.stored.entries_of(*layer->weight));
    }
  }

  void write(const fs::path& folder) {
    std::vector<std::string> kept{"lm_head"};
    // transformers has these names for an embedder's pooler and Whisper's head, but the files
    // don't.
    if (model_.source.task() != Task::text_generation)
      kept.insert(kept.end(), {"pooler.dense", "proj_out"});
    // transformers looks up a module by its own name for it, which may not be the file's.
    std::map<std::string_view, std::string> module_names;
    for (const auto& [name, entry] : model_.stored.entries()) {
      if (name != entry.name && name != kHeadName)
        module_names[entry.name] = name.substr(0, name.rfind('.'));
    }
    TensorSources tensors;
    for (const SavedTensor& tensor : files_.tensors) {
      if (const auto found = replacements_.find(tensor.name); found != replacements_.end()) {
        tensors.insert(tensors.end(), found->second.begin(), found->second.end());
        continue;
      }
      tensors.push_back(tensor);
      if (tensor.type.shape.size() != 2 || !tensor.name.ends_with(".weight") ||
          tensor.name == kHeadName)
        continue;
      kept.push_back(tensor.name.substr(0, tensor.name.rfind('.')));
      if (module_names.contains(tensor.name)) kept.push_back(module_names.at(tensor.name));
    }
    write_model_weights(folder, tensors, std::llround(recipe_.export_size * 1e9));
    require_finite(read_model_weights(folder), model_.source.name);
    files_.write_config(folder);
    Json config = read_json_object(folder / "config.json");
    config["quantization_config"] = quantization_config(
        recipe_.quant_type, recipe_.quant_type == QuantType::fp8 ? fp8_block_ : recipe_.group_size,
        kept);
    write_json(folder / "config.json", config);
  }

 private:
  int64_t multiple() const { return std::max<int64_t>(grid_.group, kInputRun); }

  // transformers finds the size of FP8's blocks by dividing, so none may be cut short.
  bool fills_blocks(const Linear& layer, int64_t block) const {
    return std::ranges::all_of(
        model_.stored.entries_of(*layer.weight)[0]->shape,
        [&](int64_t extent) { return extent <= block || extent % block == 0; });
  }

  bool can_code(const Linear& layer) const {
    const Parameter& weight = *layer.weight;
    const bool is_stack = layer.kind == Linear::Kind::stack;
    if ((layer.kind != Linear::Kind::module && !is_stack) || weight.in_by_out ||
        weight.in_mtp_head || weight.in_head)
      return false;
    // transformers loses the scales of a module whose own name ends so.
    if (layer.name.ends_with("weight")) return false;
    const Shape& shape = model_.stored.entries_of(weight)[0]->shape;
    if (shape.size() != 2) return false;
    if (recipe_.quant_type == QuantType::fp8) return fills_blocks(layer, kInputRun);
    // Other readers take all of an expert's matrices in one form.
    return shape[1] % multiple() == 0 && (!is_stack || shape[0] % multiple() == 0);
  }

  // The rest of the layer is still to be copied.
  void drop_coded(const std::string& prefix) {
    for (auto each = coded_.lower_bound(prefix);
         each != coded_.end() && each->first.starts_with(prefix); ++each) {
      Parameter& weight = *each->second->weight;
      release_pages(model_.stored.entries_of(weight));
      weight.stored = {};
      weight.quantized.reset();
    }
  }

  WeightMatrix read(const Entry& entry) const {
    const SavedTensor& saved = *originals_.at(entry.name);
    WeightMatrix table{saved.type.shape[0], saved.type.elements() / saved.type.shape[0],
                       to_vector<float>(saved.make ? saved.make() : model_.stored.read(entry))};
    if (!std::ranges::all_of(table.values, [](float value) { return std::isfinite(value); }))
      throw InputError("{}: tensor {} is not finite", entry.data->second.path, entry.name);
    return table;
  }

  // Null if the model has no such parameter.
  WeightMatrix* edit(const std::string& name) {
    const Entry* entry = model_.stored.find(name);
    if (entry == nullptr) return nullptr;
    if (!edited_.contains(entry)) edited_[entry] = read(*entry);
    return &edited_[entry];
  }

  void rebalance(const std::string& prefix, const Junction& junction) {
    const auto is_quantized = [&](const std::string& name) {
      return coded_.contains(prefix + name);
    };
    if (!std::ranges::all_of(junction.readers, is_quantized) ||
        !(junction.is_norm || is_quantized(junction.maker)))
      return;
    std::vector<WeightMatrix*> readers;
    readers.reserve(junction.readers.size());
    for (const std::string& name : junction.readers)
      readers.push_back(edit(prefix + name + ".weight"));
    const std::vector<float> factors =
        awq_scales(readers, grid_, moments_.at(prefix + junction.readers[0]));
    const size_t size = factors.size();
    for (size_t reader = 0; reader < readers.size(); ++reader) {
      std::vector<float>& weights = readers[reader]->values;
      for (size_t i = 0; i < weights.size(); ++i) weights[i] *= factors[i % size];
      std::vector<float>& moments = moments_.at(prefix + junction.readers[reader]).values;
      for (size_t i = 0; i < moments.size(); ++i)
        moments[i] /= factors[i % size] * factors[i / size];
    }
    const float offset =
        junction.is_norm && model_.network.spec().norm == NormKind::rms_from_one ? 1 : 0;
    for (const char* member : {".weight", ".bias"}) {
      WeightMatrix* maker = edit(prefix + junction.maker + member);
      for (size_t i = 0; maker != nullptr && i < maker->values.size(); ++i)
        maker->values[i] = (maker->values[i] + offset) / factors[i / maker->columns] - offset;
    }
  }

  void code(const Linear& layer) {
    const WeightMatrix& moments = moments_[layer.name];
    const bool feeds_back = recipe_.do_gptq && moments.rows > 0;
    const WeightMatrix feedback = feeds_back ? gptq_factor(moments) : WeightMatrix();
    for (const Entry* entry : model_.stored.entries_of(*layer.weight)) {
      const WeightMatrix weights =
          edited_.contains(entry) ? std::move(edited_.extract(entry).mapped()) : read(*entry);
      if (recipe_.quant_type == QuantType::fp8) {
        set_aside(*entry, fp8_tensors(entry->name, weights, fp8_block_));
        continue;
      }
      const IntegerWeights whole = feeds_back ? round_gptq(weights, grid_, moments, feedback)
                                              : round_to_nearest(weights, grid_, moments);
      set_aside(*entry, integer_tensors(entry->name, whole, recipe_.quant_type, grid_.scale_type));
    }
  }

  void set_aside(const Entry& entry, TensorSources tensors) {
    const fs::path file = scratch_ / std::to_string(replacements_.size());
    write_safetensors(file, tensors);
    for (TensorSource& tensor : tensors) {
      tensor.write = [file, name = tensor.name](AtomicFile& to) {
        const TensorMap all = read_safetensors(file);
        to.write(all.at(name).bytes);
      };
    }
    replacements_[entry.name] = std::move(tensors);
  }

  const Recipe& recipe_;
  Model model_;
  ModelFiles files_;
  IntegerGrid grid_;
  int64_t fp8_block_ = 128;
  fs::path scratch_;
  std::map<std::string, const SavedTensor*> originals_;  // By the files' names,
  std::map<std::string, TensorSources> replacements_;
  std::map<std::string, const Linear*> coded_;  // and by the layers'.
  std::map<std::string, WeightMatrix> moments_;
  std::map<const Entry*, WeightMatrix> edited_;
};

}  // namespace

ExportReport export_quantized(const QuantizedExport& job) {
  ExportReport report{job.recipe.export_path};
  NewOutput staged("export_path", report.path);
  {
    const fs::path scratch = staged.path() / "layers";
    fs::create_directory(scratch);
    Quantizer quantizer(job, scratch);
    if (job.source.task() == Task::text_generation) {
      quantizer.code_layers(job.calibration);
    } else {
      quantizer.code_all();
    }
    quantizer.write(staged.path());
    fs::remove_all(scratch);
    save_companions(job.source, job.tokenizer_folder, job.chat_template, staged.path());
    staged.commit();
  }
  for (const fs::directory_entry& file : fs::directory_iterator(report.path)) {
    if (file.path().extension() == ".safetensors")
      report.bytes += static_cast<int64_t>(file.file_size());
  }
  if (job.evaluation.empty()) return report;
  Model original(as_exported(job.source), Weights::stored);
  Model written({.folder = report.path}, Weights::stored);
  report.fidelity = compare_models(original, written, job.evaluation);
  return report;
}

}  // namespace proa
