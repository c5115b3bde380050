// The parameters that an adapter gives each layer, and how they start: as LoRA's, PiSSA's or
// DoRA's.
#include <cmath>

#include "core/log.h"
#include "core/random.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "models/adapter.h"
#include "proa/linalg.h"
#include "text/tokenizer/pattern.h"

namespace proa {
namespace {

// The directions that the fast SVD follows beyond the rank. They make the last ones converge.
constexpr int64_t kOversampling = 8;

double setting_for(const Linear& layer, const LoraSettings::Exceptions& exceptions, double usual) {
  const std::string& name = is_module(layer) ? layer.name : layer.weight->name;
  for (const auto& [pattern, value] : exceptions) {
    std::vector<ByteRange> matches;
    try {
      pipeline::Pattern::regex("\\A(?:.*\\.)?(?:" + pattern + ")\\z").find_all(name, matches);
    } catch (const InputError&) {
      throw InputError(
          "{}: rank_pattern or alpha_pattern has \"{}\", which is not a regular expression",
          kAdapterConfigFile, pattern);
    }
    if (!matches.empty()) return value;
  }
  return usual;
}

// PEFT wraps the experts' module once for each adapted stack, the first innermost.
std::string prefix_for(const Linear& layer, const Linear* next, const ModelSpec& spec) {
  if (layer.kind != Linear::Kind::stack) return adapter_prefix(peft_name(layer, spec));
  const std::string experts = module_of(layer.name);
  const bool is_wrapped = next != nullptr && next->name.starts_with(experts + ".");
  return adapter_prefix(is_wrapped ? experts + ".base_layer" : experts);
}

void require_plain_layer(const Linear& layer, std::string_view method) {
  if (layer.kind != Linear::Kind::module || layer.convolution) {
    throw InputError(
        "{} is not implemented for experts, routers, convolutions, the embedding or the head, such "
        "as {}; name only other layers in lora_target",
        method, layer.name);
  }
  if (!layer.weight->is_stored())
    throw InputError("{} starts from the stored weights, but there is no {}", method,
                     layer.weight->name);
}

// The weight as [out, in].
Tensor matrix_of(const Linear& layer) {
  return layer.weight->in_by_out ? transpose(layer.weight->as_float()) : layer.weight->as_float();
}

// Subspace iteration (Halko et al., 2011).
linalg::Svd leading_components(const Model& model, const Tensor& matrix, int64_t rank,
                               int64_t iterations, uint64_t key) {
  const int64_t width = rank + kOversampling;
  if (iterations < 0 || width >= std::min(matrix.extent(0), matrix.extent(1)))
    return linalg::svd(matrix, /*full_matrices=*/false);
  std::vector<float> start(matrix.extent(1) * width);
  for (size_t i = 0; i < start.size(); ++i)
    start[i] = static_cast<float>(random_unit(key, i) - 0.5);
  Tensor basis = linalg::qr(matmul(matrix, tensor(start, {matrix.extent(1), width}))).q;
  for (int64_t i = 0; i < iterations; ++i) {
    const Tensor across = linalg::qr(matmul(transpose(matrix), basis)).q;
    basis = model.computed(linalg::qr(matmul(matrix, across)).q);
  }
  const linalg::Svd small = linalg::svd(matmul(transpose(basis), matrix), /*full_matrices=*/false);
  return {matmul(basis, small.u), small.s, small.vh};
}

class LayerAdapter {
 public:
  LayerAdapter(Model& model, Linear& layer, std::string prefix, const ReadFactor& read)
      : model_(model), layer_(layer), prefix_(std::move(prefix)), read_(read) {}

  // An embedding's first factor starts at zero, and any other layer's second one.
  void add_factors(const LoraSettings& settings) {
    const auto rank = static_cast<int64_t>(setting_for(layer_, settings.ranks, settings.rank));
    const double alpha = setting_for(layer_, settings.alphas, settings.alpha);
    const auto names = factor_names(layer_);
    const bool is_embedding = layer_.kind == Linear::Kind::embedding;
    Shape first{rank, is_embedding ? layer_.outputs() : layer_.inputs()};
    Shape second{is_embedding ? layer_.inputs() : layer_.outputs(), rank};
    const Shape& own = layer_.weight->shape;
    if (layer_.kind == Linear::Kind::stack) {
      for (Shape* shape : {&first, &second}) shape->insert(shape->begin(), own[0]);
    } else if (layer_.convolution) {
      first = {rank, own[1], own[2], own[3]};
      second.insert(second.end(), {1, 1});
    }
    const Initial uniform{Initial::Law::uniform, 1 / std::sqrt(layer_.inputs())};
    a_ = &add(names[0], first, is_embedding ? Initial() : uniform);
    b_ = &add(names[1], second, is_embedding ? Initial{Initial::Law::normal, 1} : Initial());
    if (!layer_.convolution && !layer_.is_table()) a_->outputs = b_->outputs = Outputs();
    layer_.lora = {a_, b_, alpha / (settings.rank_stabilized ? std::sqrt(rank) : rank),
                   settings.dropout};
  }

  // PiSSA (Meng et al., 2024). A weight with fewer components than the rank gets zeros for the
  // rest.
  void start_from_components(int64_t iterations, uint64_t seed) {
    require_plain_layer(layer_, "PiSSA");
    Lora& lora = *layer_.lora;
    const int64_t rank = a_->shape[0];
    const int64_t found = std::min({rank, layer_.inputs(), layer_.outputs()});
    if (stderr_is_terminal()) show_status("PiSSA: " + layer_.name);
    const auto [u, s, vh] = leading_components(model_, model_.computed(matrix_of(layer_)), rank,
                                               iterations, named_key(seed, layer_.name));
    const Tensor roots = sqrt(slice(s, 0, 0, found) / lora.scale);
    const Tensors parts{slice(vh, 0, 0, found) * expand_dims(roots, 1),
                        slice(u, 1, 0, found) * roots};
    if (!model_.stored.entries().empty()) evaluate(parts);
    const auto keep = [&](Parameter& factor, int64_t axis, std::string_view name) {
      Parameter& initial =
          model_.lora_parameters.emplace_back(Parameter{.name = layer_.name + std::string(name),
                                                        .shape = factor.shape,
                                                        .role = Role::fixed,
                                                        .in_mtp_head = factor.in_mtp_head,
                                                        .block = factor.block});
      initial.stored = model_.computed(padded_to(parts[axis], axis, rank));
      if (!factor.stored) factor.stored = initial.stored;
      return &initial;
    };
    lora.initial_a = keep(*a_, 0, ".initial_A");
    lora.initial_b = keep(*b_, 1, ".initial_B");
    if (stderr_is_terminal()) show_status("");
  }

  // DoRA (Liu et al., 2024). New magnitudes are the rows' own lengths, so that nothing changes.
  void add_magnitudes() {
    require_plain_layer(layer_, "DoRA");
    Lora& lora = *layer_.lora;
    const Tensor matrix = matrix_of(layer_);
    lora.squared_norms = model_.computed(sum(matrix * matrix, {1}));
    Parameter& magnitude = add(kMagnitude, {layer_.outputs()}, {});
    lora.magnitude = &magnitude;
    const bool is_new = !magnitude.stored;
    if (is_new) magnitude.stored = model_.computed(sqrt(lora.squared_norms));
    lora.stored_gains =
        model_.computed(is_new ? full({DType::f32, magnitude.shape}, 1) : layer_.gains());
  }

 private:
  Parameter& add(std::string_view name, Shape shape, Initial initial) {
    const Parameter& weight = *layer_.weight;
    Parameter& added =
        model_.lora_parameters.emplace_back(Parameter{.name = prefix_ + std::string(name),
                                                      .shape = std::move(shape),
                                                      .initial = initial,
                                                      .role = weight.role,
                                                      .in_mtp_head = weight.in_mtp_head,
                                                      .block = weight.block});
    if (read_) read_(layer_, added);
    return added;
  }

  Model& model_;
  Linear& layer_;
  std::string prefix_;
  const ReadFactor& read_;
  Parameter* a_ = nullptr;
  Parameter* b_ = nullptr;
};

}  // namespace

Tensor padded_to(const Tensor& x, int64_t axis, int64_t extent) {
  Shape rest = x.shape();
  rest[axis] = extent - rest[axis];
  return rest[axis] == 0 ? x : concat({x, zeros({x.dtype(), rest})}, axis);
}

void attach_adapter(Model& model, LoraSettings settings, const std::vector<Linear*>& layers,
                    const ReadFactor& read) {
  for (size_t i = 0; i < layers.size(); ++i) {
    const Linear* next = i + 1 < layers.size() ? layers[i + 1] : nullptr;
    LayerAdapter adapter(model, *layers[i], prefix_for(*layers[i], next, model.network.spec()),
                         read);
    adapter.add_factors(settings);
    if (settings.pissa_iterations)
      adapter.start_from_components(*settings.pissa_iterations, settings.seed);
    if (settings.dora) adapter.add_magnitudes();
  }
  model.lora = std::move(settings);
}

}  // namespace proa
