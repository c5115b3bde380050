// Writing a whole model, in the layout that it came with.
#include <nlohmann/json.hpp>
#include <set>

#include "engine/ops/ops.h"
#include "io/gguf/folder.h"
#include "models/custom_code.h"
#include "models/families/registry.h"
#include "models/heads/head_config.h"
#include "models/model.h"
#include "models/stored.h"

namespace proa {
namespace {

using Entry = StoredModel::Entry;

SavedTensor copy_of(const TensorMap::value_type& tensor) {
  const auto& [name, stored] = tensor;
  const auto write = [&stored = stored](AtomicFile& file) {
    file.write(stored.bytes);
    stored.file->release(stored.bytes);
  };
  return {{name, stored.type, write, stored.format}};
}

// The piece at `index`, if a stack is cut into matrices of this shape.
Tensor piece_of(const Tensor& whole, const Shape& shape, int64_t index) {
  if (whole.shape() == shape) return whole;
  return slice(reshape(whole, {-1, shape[1]}), 0, index * shape[0], (index + 1) * shape[0]);
}

// Whether its value is still the checkpoint's.
bool is_as_stored(const Parameter& parameter) {
  return !parameter.state && !parameter.is_edited && parameter.replacement == nullptr;
}

// Only the piece's own codes are decoded.
Tensor piece_of(const Parameter& parameter, const Shape& shape, int64_t index) {
  if (!parameter.quantized || !parameter.is_quantized() || shape == parameter.shape)
    return piece_of(parameter.value(), shape, index);
  Quantized piece = *parameter.quantized;
  for (Tensor* part : {&piece.codes, &piece.scales, &piece.offsets}) {
    if (*part) *part = piece_of(*part, {shape[0], part->extent(-1)}, index);
  }
  return dequantize(piece);
}

class Writer {
 public:
  Writer(const Model& model, bool exact, bool decoded)
      : model_(model), exact_(exact), unquantized_(model.declared_dtype(DType::bf16)) {
    for (const Linear& layer : model.network.linears) {
      if (layer.lora) adapted_[layer.weight] = &layer;
    }
    for (const Parameter& parameter : model.network.parameters) {
      if (!is_as_stored(parameter) || adapted_.contains(&parameter)) add_changed(parameter);
    }
    dequantizes = decoded || !tensors.empty() || is_gguf_folder(model.source.folder);
    for (const auto& [name, entry] : model.stored.entries()) {
      if (!done_.contains(&entry) && !is_unused_pooler(name)) add_unchanged(entry);
    }
  }

  std::vector<SavedTensor> tensors;
  bool dequantizes = false;

 private:
  // A new tagger has no place for the pooler of its base.
  bool is_unused_pooler(const std::string& name) const {
    return model_.network.spec().head.is_new && name.find(".pooler.") != std::string::npos &&
           std::ranges::count(model_.network.parameters, name, &Parameter::name) == 0;
  }

  void add_changed(const Parameter& parameter) {
    const Entry* own = model_.stored.find(parameter.name);
    if (own != nullptr) {
      add_pieces(parameter, {own});
    } else if (!parameter.is_stored() || (parameter.is_edited && parameter.parts.empty())) {
      add_new(parameter);
    } else if (parameter.shards > 0) {
      add_shards(parameter);
    } else {
      add_pieces(parameter, model_.stored.entries_of(parameter));
    }
    for (const std::string& alias : parameter.aliases) {
      const Entry* entry = model_.stored.find(alias);
      if (entry != nullptr && !done_.contains(entry) &&
          (entry->shape == parameter.shape || parameter.is_edited)) {
        add(*entry, parameter.shape, [&parameter] { return parameter.value(); });
      }
    }
  }

  void add_pieces(const Parameter& parameter, const StoredModel::Entries& entries) {
    const Linear* layer = adapted_.contains(&parameter) ? adapted_[&parameter] : nullptr;
    const int64_t parts = entries[0]->shape == parameter.shape ? 0 : std::ssize(parameter.parts);
    const Shape& shape = parts == 0 ? parameter.shape : entries[0]->shape;
    for (int64_t i = 0; i < entries.size(); ++i) {
      const auto make = [&parameter, &entry = *entries[i], &stored = model_.stored, &shape, layer,
                         parts, i] {
        Tensor base = is_as_stored(parameter) ? stored.read(entry) : piece_of(parameter, shape, i);
        if (layer == nullptr) return base;
        return base + (parts == 0 ? layer->update()
                                  : piece_of(layer->update(i / parts), shape, i % parts));
      };
      add(*entries[i], shape, make, i + 1 == entries.size());
    }
  }

  void add_shards(const Parameter& table) {
    for (int64_t row = 0; const Entry* entry : model_.stored.entries_of(table)) {
      const int64_t end = row + entry->shape[0];
      add(
          *entry, entry->shape, [&table, row, end] { return slice(table.value(), 0, row, end); },
          end == table.shape[0]);
      row = end;
    }
  }

  void add_new(const Parameter& parameter) {
    const bool is_wide =
        exact_ || model_.stored.entries().empty() || parameter.role == Role::balancing;
    const DType real = is_wide ? DType::f32 : model_.declared_dtype(DType::f32);
    const Linear* layer = adapted_.contains(&parameter) ? adapted_[&parameter] : nullptr;
    tensors.push_back(source_of(
        parameter.name, {parameter.role == Role::table ? DType::i64 : real, parameter.shape},
        [&parameter, layer] {
          return layer != nullptr ? parameter.value() + layer->update() : parameter.value();
        }));
  }

  void add(const Entry& entry, const Shape& shape, std::function<Tensor()> make,
           bool is_last_piece = true) {
    const DType own =
        entry.quant_format == QuantFormat::none ? entry.data->second.type.dtype : unquantized_;
    tensors.push_back(
        source_of(entry.name, {exact_ ? DType::f32 : own, shape}, std::move(make), is_last_piece));
    done_.insert(&entry);
  }

  void add_unchanged(const Entry& entry) {
    if (entry.quant_format != QuantFormat::none && dequantizes) {
      const auto read = [&entry, &stored = model_.stored] { return stored.read(entry); };
      tensors.push_back(source_of(entry.name, {unquantized_, entry.shape}, read));
      return;
    }
    tensors.push_back(copy_of(*entry.data));
    if (entry.quant_format == QuantFormat::none) tensors.back().name = entry.name;
    for (const auto* part : tensors_beside(entry)) {
      if (copied_.insert(part).second) tensors.push_back(copy_of(*part));
    }
  }

  const Model& model_;
  bool exact_;
  DType unquantized_;
  std::map<const Parameter*, const Linear*> adapted_;
  std::set<const Entry*> done_;
  std::set<const TensorMap::value_type*> copied_;  // The shards of a table may share a scale.
};

// Adds transformers 4's spelling of the RoPE settings, so that it reads the same model.
void add_older_rope(Json& json, const Config& config) {
  if (!config.is_set("rope_parameters") || config.is_set("rope_scaling")) return;
  const Config all = config.object("rope_parameters");
  const Config rope = all.has("full_attention") ? all.object("full_attention") : all;
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (rope.has(key)) json[key] = rope.number(key);
  }
  if (rope.text(rope.either("rope_type", "type"), "default") != "default" ||
      rope.has("mrope_section")) {
    json["rope_scaling"] = rope.json();
  }
  if (const Config local = all.object("sliding_attention"); local.has("rope_theta")) {
    json["rope_local_base_freq"] = local.number("rope_theta");
  }
}

Json config_of(const Model& model, bool as_float, bool dequantized) {
  const ModelSpec& spec = model.network.spec();
  Json json = without_custom_code(model.config.json());
  if (as_float) json["dtype"] = "float32";
  if (json.contains("dtype")) json["torch_dtype"] = json["dtype"];
  if (spec.head.is_new) write_head(json, spec);
  if (!spec.tied_head && predicts_tokens(spec.head.task)) json["tie_word_embeddings"] = false;
  if (spec.vocabulary != describe(model.config).vocabulary) {
    (model.config.is_set("text_config") ? json["text_config"] : json)["vocab_size"] =
        spec.vocabulary;
  }
  if (dequantized) {
    json.erase("quantization_config");
    json.erase("expert_dtype");
  }
  if (model.network.mtp_heads() > spec.stored_mtp_heads) {
    json.erase("num_mtp_layers");
    json["num_nextn_predict_layers"] = model.network.mtp_heads();
  }
  if (!spec.storage.has_older_rope_keys) return json;
  add_older_rope(json, model.config);
  if (model.config.is_set("text_config")) {
    add_older_rope(json["text_config"], model.config.object("text_config"));
  }
  return json;
}

}  // namespace

ModelFiles Model::merged_files(bool exact, bool decoded) const {
  if (std::ranges::any_of(network.tables, &Table::is_adapted))
    throw Error("a model with adapted token tables must be opened with merges_tables to be merged");
  Writer writer(*this, exact, decoded);
  return {std::string(kWeightsFile), std::move(writer.tensors),
          [json = config_of(*this, exact || stored.entries().empty(), writer.dequantizes)](
              const fs::path& folder) { write_json(folder / "config.json", json); }};
}

}  // namespace proa
