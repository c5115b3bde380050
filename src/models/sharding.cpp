#include "models/sharding.h"

#include <algorithm>
#include <charconv>

#include "core/strings.h"
#include "engine/compiler/evaluate.h"
#include "engine/distributed/movement.h"

namespace proa {
namespace {

// How tensor parallelism splits a linear layer, with its bias and its adapter: not at all,
// column-parallel or row-parallel.
enum class Style { whole, by_outputs, by_inputs };

// Covers every family: a layer's first products split by outputs, and its last by inputs. A pattern
// matches a layer that has it as one of the parts of its name. The first match counts.
Style style_of(const Linear& layer) {
  using enum Style;
  static const std::vector<std::pair<std::string_view, Style>> kPatterns{
      {"router", whole},          {"indexer", whole},
      {"compressor", whole},      {"q_proj", by_outputs},
      {"k_proj", by_outputs},     {"v_proj", by_outputs},
      {"qkv_proj", by_outputs},   {"c_attn", by_outputs},
      {"q_b_proj", by_outputs},   {"kv_b_proj", by_outputs},
      {"o_a_proj", by_outputs},   {"in_proj_qkvz", by_outputs},
      {"in_proj_ba", by_outputs}, {"gate_proj", by_outputs},
      {"up_proj", by_outputs},    {"gate_up_proj", by_outputs},
      {"c_fc", by_outputs},       {"o_proj", by_inputs},
      {"o_b_proj", by_inputs},    {"out_proj", by_inputs},
      {"down_proj", by_inputs},   {"c_proj", by_inputs},
      {"qkv", by_outputs},        {"fc1", by_outputs},
      {"linear_fc1", by_outputs}, {"patch_embed", whole},
      {"proj", by_inputs},        {"fc2", by_inputs},
      {"linear_fc2", by_inputs},  {"in_proj_qkv", by_outputs},
      {"in_proj_z", by_outputs},  {"in_proj_b", by_outputs},
      {"in_proj_a", by_outputs},  {"in_proj", by_outputs},
      {"w1", by_outputs},         {"w3", by_outputs},
      {"w2", by_inputs}};
  const std::vector<std::string> names = split_list(layer.name, '.');
  const auto match = std::ranges::find_if(
      kPatterns, [&](const auto& entry) { return std::ranges::count(names, entry.first) > 0; });
  const std::optional<Outputs>& outputs = layer.weight->outputs;
  const bool is_one_head = outputs && outputs->head_size == layer.outputs();
  return match == kPatterns.end() || is_one_head ? whole : match->second;
}

// What is known of a parameter from its layer.
struct Facts {
  Placement tensor;  // For a shape whose last axes are as in the file.
  bool is_stack = false;
};

// The leaf that holds a frozen tensor, which may be read through a cast.
Tensor leaf_under(Tensor& x) {
  if (x.node().op == &op::cast && x.node().inputs[0].node().op == nullptr)
    return x.node().inputs[0];
  if (x.node().op != nullptr) x = constant(x.type(), bytes_of(x));
  return x;
}

// The same pieces, of a tensor with the same elements in rows. It is whole where they cannot be.
Annotations in_rows(Annotations annotations, Shape from, int64_t rows) {
  Shape to{rows, element_count(from) / rows};
  bool follows = true;
  for (auto& [axis, placement] : annotations) {
    if (placement.kind != Placement::shard) continue;
    const std::optional<Placement> same = reshaped(placement, from, to, axis->size);
    follows = follows && same && same->axis == 0;
    from = piece_shape(placement, from, axis->size);
    placement = follows ? *same : kReplicate;
    to = piece_shape(placement, to, axis->size);
  }
  return annotations;
}

class Annotator {
 public:
  Annotator(Model& model, const ProcessGroup& group)
      : model_(model),
        spec_(model.network.spec()),
        group_(group),
        pipeline_(group.pipeline(std::ssize(spec_.layers))) {
    for (const Linear& layer : model.network.linears) learn(layer, style_of(layer));
    for (const Table& table : model.network.tables) {
      facts_[table.weight] = {shard(0)};
      if (!table.lora) continue;
      facts_[table.has_turned_factors ? table.lora->a : table.lora->b] = {
          shard(table.has_turned_factors ? 1 : 0)};
    }
    for (const Parameter& parameter : model.network.parameters) {
      if (parameter.replacement != nullptr) facts_[parameter.replacement] = facts_[&parameter];
    }
  }

  void annotate(Parameter& parameter, bool is_of_adapter) {
    // Each rank moves batch norm's statistics by its own rows, and a step then averages them.
    if (parameter.replacement != nullptr || parameter.role == Role::statistic) return;
    const bool is_sharded = group_.layout.sharding == Sharding::weights;
    if (parameter.state)
      return shard_tensor(parameter.state, annotations(parameter, parameter.shape, is_sharded));
    if (parameter.quantized) {
      const Placement placement = of_codes(parameter);
      Quantized& weight = *parameter.quantized;
      for (Tensor* part : {&weight.codes, &weight.scales, &weight.offsets}) {
        if (!*part) continue;
        shard_tensor(leaf_under(*part),
                     annotations(parameter, part->shape(), is_sharded, placement));
      }
      return;
    }
    const bool is_in_file =
        !is_of_adapter && !parameter.is_edited && !model_.stored.entries().empty();
    shard_tensor(leaf_under(parameter.stored), annotations(parameter, parameter.shape, is_sharded),
                 is_in_file ? bytes_in(pieces_of(model_.stored.entries_of(parameter)))
                            : std::vector<std::string_view>());
  }

  void annotate(const Optimizer& optimizer) {
    const std::map<std::string, Variable> gradients = optimizer.gradients();
    const std::map<std::string, Variable> moments = optimizer.moments();
    for (const Parameter& parameter : tunable_parameters(model_)) {
      if (!parameter.trainable) continue;
      const Shape& shape = parameter.shape;
      shard_tensor(gradients.at(parameter.name),
                   annotations(parameter, shape, group_.layout.sharding >= Sharding::gradients));
      const Annotations kept =
          annotations(parameter, shape, group_.layout.sharding >= Sharding::optimizer);
      const std::string prefix = parameter.name + "/";
      for (auto each = moments.lower_bound(prefix);
           each != moments.end() && each->first.starts_with(prefix); ++each) {
        const Variable& moment = each->second;
        shard_tensor(moment,
                     moment.shape() == shape ? kept : in_rows(kept, shape, moment.extent(0)));
      }
    }
  }

 private:
  void learn(const Linear& layer, Style style) {
    const bool is_stack = layer.kind == Linear::Kind::stack;
    int64_t first = is_stack ? 1 : 0;
    const Shape parts = layer.weight->outputs ? layer.weight->outputs->projections : Shape();
    const auto learn_of = [&](const Parameter* parameter, int64_t outputs, int64_t inputs) {
      Facts& facts = facts_[parameter] = {kReplicate, is_stack && parameter != layer.bias};
      if (style == Style::by_outputs && outputs >= 0) facts.tensor = shard(first + outputs, parts);
      if (style == Style::by_inputs && inputs >= 0) facts.tensor = shard(first + inputs);
    };
    const int64_t turned = layer.weight->in_by_out ? 1 : 0;
    learn_of(layer.weight, turned, 1 - turned);
    if (layer.bias != nullptr) learn_of(layer.bias, 0, -1);
    if (!layer.lora) return;
    const Lora& lora = *layer.lora;
    if (lora.shares) first = 1;
    for (const Parameter* factor : {lora.a, lora.initial_a}) learn_of(factor, -1, 1);
    for (const Parameter* factor : {lora.b, lora.initial_b, lora.magnitude})
      learn_of(factor, 0, -1);
  }

  // Codes are [out, in], and their inputs split only between blocks.
  Placement of_codes(const Parameter& parameter) {
    Placement placement = facts_[&parameter].tensor;
    if (placement == kReplicate || group_.tensor == nullptr) return kReplicate;
    const int64_t last = std::ssize(parameter.shape) - 1;
    const int64_t each = parameter.shape[placement.axis] / group_.tensor->size;
    if (parameter.in_by_out) placement.axis = 2 * last - 1 - placement.axis;
    return placement.axis == last && each % parameter.quantized->block != 0 ? kReplicate
                                                                            : placement;
  }

  // The last stage reads the embedding too, as its head or for its MTP heads.
  Shape stages_of(const Parameter& parameter) const {
    const Network& network = model_.network;
    const int last = pipeline_.stages - 1;
    const auto reads = [own = &parameter](const Table& table) {
      return own == table.weight || own == table.weight->replacement ||
             (table.lora && (own == table.lora->a || own == table.lora->b)) ||
             (table.rows && own == table.rows->values);
    };
    const auto readers = std::ranges::count_if(network.tables, reads);
    if (readers == 2 || (network.mtp_heads() > 0 && reads(network.tables.front())))
      return {0, last};
    return {parameter.block ? pipeline_.stage_of(*parameter.block) : last};
  }

  Annotations annotations(const Parameter& parameter, const Shape& shape, bool is_sharded) {
    return annotations(parameter, shape, is_sharded, facts_[&parameter].tensor);
  }

  // What does not divide stays whole.
  Annotations annotations(const Parameter& parameter, Shape shape, bool is_sharded,
                          const Placement& tensor) {
    const bool is_moved_by_host = parameter.role == Role::balancing;
    Annotations result;
    for (Axis* axis : group_.axes()) {
      std::vector<Placement> choices;
      if (axis == group_.stages) choices = {{Placement::staged, 0, stages_of(parameter)}};
      if (axis == group_.tensor) choices = {tensor};
      if (axis == group_.experts && facts_[&parameter].is_stack) choices = {shard(0)};
      if (axis->use.batches && is_sharded && !is_moved_by_host) {
        for (int64_t each = 0; each < std::ssize(shape); ++each) choices.push_back(shard(each));
      }
      choices.push_back(kReplicate);
      const Placement& chosen = *std::ranges::find_if(
          choices, [&](const Placement& each) { return divides(each, shape, axis->size); });
      result.push_back({axis, chosen});
      shape = piece_shape(chosen, shape, axis->size);
    }
    return result;
  }

  Model& model_;
  const ModelSpec& spec_;
  const ProcessGroup& group_;
  Pipeline pipeline_;
  std::map<const Parameter*, Facts> facts_;
};

}  // namespace

void parallelize(Model& model, const Optimizer* optimizer, const ProcessGroup& group) {
  if (group.size() == 1) return;
  model.network.quantized_head.reset();  // The ranks share out the stored one.
  Annotator annotator(model, group);
  for (Parameters* list : {&model.network.parameters, &model.lora_parameters}) {
    for (Parameter& parameter : *list)
      annotator.annotate(parameter, list == &model.lora_parameters);
  }
  if (optimizer != nullptr) annotator.annotate(*optimizer);
}

void load_frozen_pieces(const Model& model) {
  for (const Parameter& parameter : model.network.parameters) {
    if (parameter.state || parameter.replacement != nullptr) continue;
    bool is_cut = false;
    const Tensor value = parameter.value();
    for (const Node* node : ancestors({value})) {
      const Shape& shape = node->types[0].shape;
      if (piece_shape(annotations_of(*node), shape) == shape || node->values[0]->size() == 0)
        continue;
      node->values[0]->data(Access::read);
      is_cut = true;
    }
    if (is_cut && !parameter.is_edited) release_pages(model.stored.entries_of(parameter));
  }
}

}  // namespace proa
