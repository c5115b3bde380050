#include "models/model.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/log.h"
#include "models/adapter.h"
#include "models/stored.h"

namespace proa {
namespace {

bool is_adapter(const fs::path& folder) {
  return fs::exists(folder / kAdapterConfigFile) && !fs::exists(folder / "config.json");
}

// The name under which a checkpoint has a parameter, or the parameter's own if it has not.
std::string name_in(const TensorMap& stored, const ModuleNames& names, const std::string& name) {
  if (stored.contains(name)) return name;
  if (name.starts_with(names.body) && stored.contains(name.substr(names.body.size()))) {
    return name.substr(names.body.size());
  }
  return name;
}

// A checkpoint may hold both tied matrices. If they differ, they were trained apart.
DecoderSpec spec_for(const Config& config, const TensorMap& stored) {
  DecoderSpec spec = describe(config);
  const ModuleNames& names = spec.names;
  const auto head = stored.find(std::string(Decoder::kHeadName));
  const auto embedding =
      stored.find(name_in(stored, names, names.body + names.embedding + ".weight"));
  if (!spec.tied_head || head == stored.end() || embedding == stored.end()) return spec;
  spec.tied_head = head->second.bytes == embedding->second.bytes;
  head->second.file->release(head->second.bytes);
  if (!spec.tied_head) {
    warn("{}: config.json ties the head to the embedding, but they differ; keeping both",
         head->second.path);
  }
  return spec;
}

DType declared_dtype(const Config& config) {
  const std::string name = config.text("dtype", config.text("torch_dtype", "float32"));
  for (const DType dtype : {DType::bf16, DType::f16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return DType::f32;
}

}  // namespace

fs::path ModelSource::tokenizer_folder() const {
  return !adapter.empty() && fs::exists(adapter / "tokenizer.json") ? adapter : folder;
}

ModelSource locate_model(const std::string& model, const std::string& adapter, ModelParts parts) {
  if (model.empty() && adapter.empty())
    throw InputError("no model is given; set model_name_or_path");
  ModelSource source{.name = model};
  if (!adapter.empty()) source.adapter = resolve_model(adapter, parts);
  if (!model.empty()) source.folder = resolve_model(model, parts);
  if (!model.empty() && is_adapter(source.folder)) {
    if (!adapter.empty()) {
      throw InputError("{} is an adapter, and so is lora_path; merge the first with proa export",
                       model);
    }
    source.adapter = std::exchange(source.folder, {});
  }
  if (source.folder.empty()) {
    const fs::path file = source.adapter / kAdapterConfigFile;
    source.name = Config::read(file).text("base_model_name_or_path");
    try {
      source.folder = resolve_model(source.name, parts);
    } catch (const InputError& error) {
      throw InputError("{}: base_model_name_or_path: {}", file.string(), error.what());
    }
  }
  if (fs::is_directory(source.name)) source.name = fs::absolute(source.name).lexically_normal();
  return source;
}

Model::Model(ModelSource where, Weights weights)
    : source(std::move(where)),
      config(Config::read(source.folder / "config.json")),
      stored([&] {
        describe(config);  // A fault in the config explains more than one in the weights.
        return weights == Weights::stored ? read_model_weights(source.folder) : TensorMap();
      }()),
      decoder(spec_for(config, stored)) {
  if (weights == Weights::stored) bind_stored();
  for (Parameter& parameter : decoder.parameters) {
    if (weights == Weights::random) parameter.allocate();
    if (weights != Weights::assumed) continue;
    const TensorType type{declared_dtype(config), parameter.shape};
    parameter.stored = constant(type, std::make_shared<Buffer>(type.bytes()));
  }
  if (!source.adapter.empty()) load_adapter(*this, source.adapter);
}

std::string Model::stored_name(const Parameter& parameter) const {
  std::string name = name_in(stored, decoder.spec().names, parameter.name);
  std::string head(Decoder::kHeadName);
  const bool only_as_head =
      &parameter == &decoder.head() && !stored.contains(name) && stored.contains(head);
  return only_as_head ? head : name;
}

void Model::bind_stored() {
  std::set<std::string> used{std::string(Decoder::kHeadName)};
  for (Parameter& parameter : decoder.parameters) {
    const auto found = stored.find(stored_name(parameter));
    if (found == stored.end()) {
      throw InputError(
          "{}: tensor {} is missing, though config.json calls for it; the weights are incomplete "
          "or belong to another model",
          source.folder.string(), parameter.name);
    }
    parameter.stored = view_of(found->first, found->second, parameter.shape, "config.json");
    parameter.file_bytes = found->second.bytes;
    used.insert(found->first);
  }
  for (const auto& entry : stored) {
    const auto is_buffer = [&](const std::string& ending) { return entry.first.ends_with(ending); };
    if (used.contains(entry.first) || std::ranges::any_of(decoder.spec().names.buffers, is_buffer))
      continue;
    throw InputError(
        "{}: tensor {} has no place in the model that config.json describes; check that they "
        "belong together",
        entry.second.path, entry.first);
  }
}

void Model::make_trainable() {
  for (Parameter& parameter : lora ? lora_parameters : decoder.parameters) {
    parameter.allocate();
    parameter.trainable = true;
  }
}

void Model::initialize(uint64_t seed) const {
  for (const Parameter& parameter : decoder.parameters) {
    if (parameter.state && parameter.stored) {
      restore(parameter.state, stored_name(parameter), stored, source.folder);
    } else {
      parameter.initialize(seed);
    }
  }
  for (const Parameter& parameter : lora_parameters) parameter.initialize(seed);
}

void Model::restore_trained(const fs::path& folder) const {
  const TensorMap saved =
      lora ? read_safetensors(folder / kAdapterWeightsFile) : read_model_weights(folder);
  for (const Parameter& parameter : tunable_parameters(*this)) {
    restore(parameter.state, lora ? parameter.name : stored_name(parameter), saved, folder);
  }
}

void Model::save(const fs::path& folder, bool exact) const {
  if (lora) {
    save_adapter(*this, folder);
  } else {
    save_merged(folder, exact);
  }
}

void Model::save_merged(const fs::path& folder, bool exact) const {
  std::map<std::string, const Parameter*> by_name;
  for (const Parameter& parameter : decoder.parameters)
    by_name[stored_name(parameter)] = &parameter;
  if (const std::string head(Decoder::kHeadName); stored.contains(head))
    by_name[head] = &decoder.head();
  std::map<const Parameter*, const Linear*> adapted;
  for (const Linear& layer : decoder.linears) {
    if (layer.lora) adapted[layer.weight] = &layer;
  }

  std::vector<TensorSource> tensors;
  for (const auto& [name, parameter] : by_name) {
    const DType dtype = exact || !parameter->stored ? DType::f32 : stored.at(name).type.dtype;
    const Linear* layer = adapted[parameter];
    tensors.push_back(source_of(name, {dtype, parameter->shape}, [layer, weight = parameter] {
      return layer != nullptr ? layer->merged_weight() : weight->value();
    }));
  }
  for (const auto& [name, tensor] : stored) {
    if (by_name.contains(name)) continue;
    tensors.push_back(
        {name, tensor.type, [bytes = tensor.bytes](AtomicFile& file) { file.write(bytes); }});
  }
  write_model_weights(folder, tensors);
  save_config(folder, exact || stored.empty());
}

// Writes both spellings of what transformers 5 renamed, so that version 4 reads the same model.
void Model::save_config(const fs::path& folder, bool as_float) const {
  Json json = config.json();
  if (as_float) json["dtype"] = "float32";
  if (json.contains("dtype")) json["torch_dtype"] = json["dtype"];
  if (!decoder.spec().tied_head) json["tie_word_embeddings"] = false;
  if (config.is_set("rope_parameters") && !config.is_set("rope_scaling")) {
    const Config rope = config.object("rope_parameters");
    if (rope.has("rope_theta")) json["rope_theta"] = rope.number("rope_theta");
    if (rope.text("rope_type", rope.text("type", "default")) != "default")
      json["rope_scaling"] = rope.json();
  }
  write_json(folder / "config.json", json);
}

const Parameters& tunable_parameters(const Model& model) {
  return model.lora ? model.lora_parameters : model.decoder.parameters;
}

}  // namespace proa
