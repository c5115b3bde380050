#include "models/model.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/log.h"
#include "engine/compiler/evaluate.h"
#include "models/adapter.h"
#include "models/processor_files.h"
#include "models/quantize.h"

namespace proa {
namespace {

// A checkpoint may hold both tied matrices. If they differ, they were trained apart.
ModelSpec spec_for(const ModelSource& source, const StoredModel& stored) {
  ModelSpec spec = source.base_spec();
  const auto is_of_tower = [&](const auto& entry) {
    return part_of(spec, entry.first) == ModelPart::tower;
  };
  // A run from random weights on text alone saves no tower.
  if (spec.vision && spec.vision->processor.is_optional && !stored.entries().empty() &&
      std::ranges::none_of(stored.entries(), is_of_tower))
    spec = without_tower(std::move(spec));
  const auto* head = stored.find(std::string(kHeadName));
  const auto* embedding = stored.find(spec.names.body + spec.names.embedding + ".weight");
  if (!spec.tied_head || head == nullptr || embedding == nullptr) return spec;
  const StoredTensor& matrix = head->data->second;
  spec.tied_head = matrix.bytes == embedding->data->second.bytes;
  matrix.file->release(matrix.bytes);
  if (!spec.tied_head) {
    warn("{}: config.json ties the head to the embedding, but they differ; keeping both",
         matrix.path);
  }
  return spec;
}

StoredModel open_weights(const ModelSource& source, Weights weights) {
  // A fault in the config explains more than one in the weights.
  const ModelSpec spec = source.base_spec();
  return {weights == Weights::stored ? source.weights() : TensorMap(), spec, source.folder,
          spec.head.is_new || spec.head.task == Task::embedding};
}

int64_t mtp_heads_for(const ModelSource& source, const Config& config, int64_t wanted) {
  const ModelSpec spec = source.base_spec();
  if (wanted > 0 && !spec.mtp_head) {
    config.reject("model_type",
                  "multi-token prediction is implemented for DeepSeek-V3, V3.2 and GLM-4.5; set "
                  "num_nextn_predict_layers=0");
  }
  for (const fs::path& adapter : source.adapters())
    wanted = std::max(wanted, adapted_mtp_heads(spec, adapter));
  return wanted;
}

// Whether the checkpoint has anything of the layer that a parameter is in.
bool has_layer_of(const StoredModel& stored, const Parameter& parameter, const ModuleNames& names) {
  const size_t number = names.body.size() + names.layers.size() + 1;
  const std::string layer = parameter.name.substr(0, parameter.name.find('.', number) + 1);
  const auto next = stored.entries().lower_bound(layer);
  return next != stored.entries().end() && next->first.starts_with(layer);
}

void check_table(const Parameter& table, const StoredModel::Entry& entry) {
  const auto is_expert = [&](double value) { return value >= 0 && value < table.initial.amount; };
  if (kind_of(table.stored.dtype()) != Kind::integer ||
      !std::ranges::all_of(to_vector<double>(table.stored), is_expert)) {
    throw InputError("{}: tensor {} must hold whole numbers from 0 to below {}",
                     entry.data->second.path, entry.name, table.initial.amount);
  }
}

// LoRA+ gives these the higher rate, as PEFT does.
bool is_in_second_group(const Parameter& parameter) {
  return std::ranges::any_of(
      std::array{kSecondFactor, kSecondTableFactor, kMagnitude},
      [&](std::string_view ending) { return parameter.name.ends_with(ending); });
}

Tensor untouched(const TensorType& type) {
  return constant(type, std::make_shared<Buffer>(type.bytes()));
}

}  // namespace

Model::Model(ModelSource where, Weights weights, int64_t mtp_heads)
    : source(std::move(where)),
      config(source.config()),
      stored(open_weights(source, weights)),
      network(spec_for(source, stored), mtp_heads_for(source, config, mtp_heads)) {
  if (weights == Weights::stored) bind_stored();
  if (weights == Weights::stored) check_base(*this);
  if (weights == Weights::assumed) assume_stored();
  if (source.quant_format != QuantFormat::none) quantize_linears();
  for (Linear& layer : network.linears) layer.fp8 = source.fp8 && !layer.weight->in_head;
  apply_adapters(weights);
  for (Parameter& parameter : network.parameters) {
    if (parameter.is_stored()) continue;
    if (parameter.in_head && lora && parameter.replacement == nullptr) {
      throw InputError("{}: neither this adapter nor its base has {}; save it with modules_to_save",
                       source.adapter.string(), parameter.name);
    }
    parameter.allocate();
  }
  if (weights == Weights::stored && network.spec().storage.rounds_inputs &&
      predicts_tokens(network.spec().head.task))
    quantize_head();
}

void Model::apply_adapters(Weights weights) {
  for (const fs::path& folder : source.merged_adapters) {
    source.require_generation("merging adapters in turn");
    const ModelSource own = source.with_adapter(folder);
    if (source.quant_format != QuantFormat::none || own.quant_format != QuantFormat::none) {
      throw InputError(
          "{} cannot be merged into a base that is quantized as it loads; merge it first with proa "
          "export",
          folder.string());
    }
    if (weights == Weights::random)
      throw InputError("continue_training is false, so there is nothing to merge adapters into");
    TokenRange added = own.added_tokens();
    if (own.new_tokens.empty()) added.begin = network.spec().vocabulary;
    network.add_tokens(added);
    load_adapter(*this, folder);
    merge_adapter(*this);
  }
  network.add_tokens(source.added_tokens());
  if (!source.adapter.empty()) load_adapter(*this, source.adapter);
  if (source.merges_tables) merge_tables(*this);
}

Tensor Model::computed(const Tensor& value) const {
  return stored.entries().empty() ? untouched(value.type())
                                  : constant(value.type(), bytes_of(value));
}

DType Model::declared_dtype(DType fallback) const {
  const std::string name = config.text(config.either("dtype", "torch_dtype"), "");
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    if (name == name_of(dtype)) return dtype;
  }
  return fallback;
}

// A layer reads its weight either way round, so a checkpoint keeps its layout and is not copied.
void Model::follow_transposes() {
  for (const Linear& layer : network.linears) {
    Parameter& weight = *layer.weight;
    const StoredModel::Entry* entry = stored.find(weight.name);
    Shape turned = weight.shape;
    std::swap(turned.end()[-1], turned.end()[-2]);
    if (layer.kind == Linear::Kind::module || entry == nullptr || entry->shape != turned) continue;
    weight.in_by_out = std::exchange(weight.shape, turned) != turned;
  }
}

void Model::bind_stored() {
  const ModelSpec& spec = network.spec();
  if (spec.storage.may_transpose_experts) follow_transposes();
  std::set<const StoredModel::Entry*> used;
  for (Parameter& parameter : network.parameters) {
    if (parameter.in_mtp_head && !has_layer_of(stored, parameter, spec.names)) continue;
    if (parameter.in_head && spec.head.is_new && stored.find(parameter.name) == nullptr) continue;
    stored.bind(parameter);
    parameter.is_edited = false;  // It may have been declared with a value.
    const StoredModel::Entries entries = stored.entries_of(parameter);
    if (parameter.role == Role::table) check_table(parameter, *entries[0]);
    used.insert(entries.begin(), entries.end());
    for (const std::string& alias : parameter.aliases) used.insert(stored.find(alias));
  }
  for (const auto& [name, entry] : stored.entries()) {
    const auto is_in_name = [&name = name](const std::string& part) {
      return name.find(part) != std::string::npos;
    };
    if (used.contains(&entry) || std::ranges::any_of(spec.storage.unread, is_in_name)) continue;
    if (element_count(entry.shape) == 0) continue;  // As transformers saves n_shared_experts=0.
    throw InputError(
        "{}: tensor {} has no place in the model that config.json describes; check that they "
        "belong together",
        entry.data->second.path, entry.data->first);
  }
}

void Model::assume_stored() {
  const StorageSpec& storage = network.spec().storage;
  for (const Linear& layer : network.linears) {
    const QuantFormat quant_format =
        layer.kind == Linear::Kind::stack ? storage.experts : storage.linears;
    if (quant_format == QuantFormat::none || layer.weight->in_head ||
        layer.kind == Linear::Kind::router)
      continue;
    const bool is_fp4 = quant_format == QuantFormat::fp4;
    const int64_t group = storage.group > 0 ? storage.group : layer.inputs();
    const int64_t block = is_fp4 ? kFp4Block
                          : quant_format == QuantFormat::fp8
                              ? std::min(storage.fp8_block[1], layer.inputs())
                              : group;
    if (layer.inputs() % codes_per_byte(quant_format) != 0) continue;
    const auto rows_of = [&](DType dtype, int64_t columns) {
      Shape shape(layer.weight->shape.begin(), layer.weight->shape.end() - 2);
      shape.insert(shape.end(), {layer.outputs(), columns});
      return untouched({dtype, shape});
    };
    layer.weight->quantized = {
        rows_of(DType::u8, layer.inputs() / codes_per_byte(quant_format)),
        rows_of(is_fp4 ? DType::u8 : DType::f32, ceil_div(layer.inputs(), block)), quant_format,
        block};
  }
  const DType dtype =
      declared_dtype(storage.experts == QuantFormat::none ? DType::f32 : DType::bf16);
  for (Parameter& parameter : network.parameters) {
    if (parameter.quantized || (parameter.in_head && network.spec().head.is_new)) continue;
    parameter.stored =
        untouched({parameter.role == Role::table ? DType::i64 : dtype, parameter.shape});
  }
}

void Model::quantize_linears() {
  int64_t count = 0;
  for (const Linear& layer : network.linears) {
    const bool is_in_file = layer.weight->is_stored() && !stored.entries().empty();
    const auto entries = is_in_file ? stored.entries_of(*layer.weight) : StoredModel::Entries();
    if (quantize(layer, entries, source.quant_format)) ++count;
  }
  inform("{} of the {} linear layers are quantized to {} as they load", count,
         network.linears.size(), name_of(source.quant_format));
}

// Files keep the head in 16 bits, where it can be half of what decoding a token reads.
void Model::quantize_head() {
  Parameter head = network.lm_head();
  if (head.is_edited || head.replacement != nullptr) return;
  if (!quantize({.weight = &head}, stored.entries_of(head), QuantFormat::int8) || !head.quantized)
    return;
  head.quantized->rounds_inputs = true;
  network.quantized_head = std::move(head);
}

void Model::make_trainable(const Tuning& tuning) {
  for (Parameter& parameter : lora ? lora_parameters : network.parameters) {
    const bool is_open = (parameter.in_mtp_head || !tuning.only_mtp_heads) &&
                         !(tuning.is_frozen && tuning.is_frozen(parameter));
    if (is_in_second_group(parameter)) parameter.rate_factor = tuning.lora_b_rate;
    parameter.trainable = is_open && (parameter.role == Role::weight ||
                                      (parameter.role == Role::indexer && tuning.indexers));
    const bool is_balanced = is_open && parameter.role == Role::balancing && tuning.router_biases;
    if (lora || parameter.trainable || is_balanced || parameter.role == Role::statistic)
      parameter.allocate();
  }
}

void Model::initialize(uint64_t seed) const {
  for (const Parameter& parameter : network.parameters) {
    if (parameter.state && parameter.is_stored() && !parameter.is_edited) {
      stored.restore(parameter);
    } else {
      parameter.initialize(seed);
    }
  }
  for (const Parameter& parameter : lora_parameters) parameter.initialize(seed);
  for (const Parameter& parameter : network.parameters) {
    if (parameter.is_edited || parameter.replacement != nullptr) stored.release(parameter.name);
  }
}

void Model::restore_trained(const fs::path& folder) const {
  if (lora) return restore_adapter(*this, folder);
  const StoredModel saved(read_model_weights(folder), network.spec(), folder);
  for (const Parameter& parameter : network.parameters) {
    if (parameter.state) saved.restore(parameter);
  }
}

ModelFiles Model::files(bool exact) const {
  return lora ? adapter_files(*this) : merged_files(exact);
}

void share_weights(const Model& first, Model& model) {
  std::map<std::string_view, const Parameter*> by_name;
  for (const Parameter& parameter : first.network.parameters) by_name[parameter.name] = &parameter;
  const bool is_edited_alike = first.source.edits_like(model.source);
  if (first.network.quantized_head && model.network.quantized_head)
    model.network.quantized_head = first.network.quantized_head;
  for (Parameter& own : model.network.parameters) {
    const auto found = by_name.find(own.name);
    if (found == by_name.end()) continue;
    const Parameter& same = *found->second;
    if (same.shape != own.shape || same.replacement != nullptr ||
        (!is_edited_alike && (same.is_edited || own.is_edited)))
      continue;
    own.stored = same.stored;
    own.quantized = same.quantized;
  }
}

const Parameters& tunable_parameters(const Model& model) {
  return model.lora ? model.lora_parameters : model.network.parameters;
}

}  // namespace proa
