#include "models/vision/tower.h"

#include <cmath>

#include "engine/ops/ops.h"

namespace proa {
namespace {

void declare_bounds(Linear& layer, const Scope& root) {
  constexpr double kNoBound = 1e30;
  const Scope around = root / layer.name.substr(0, layer.name.rfind('.'));
  const auto bound = [&](std::string_view member, double start) {
    Parameter* parameter = around.parameter(member, {}, {.amount = start});
    parameter->role = Role::fixed;
    return parameter;
  };
  layer.bounds = {bound("input_min", -kNoBound), bound("input_max", kNoBound),
                  bound("output_min", -kNoBound), bound("output_max", kNoBound)};
}

}  // namespace

Tower::Tower(const VisionSpec& spec, Modules& modules) : spec_(spec) {
  const ModelSpec& encoder = spec.encoder;
  const Scope root = Scope(modules, encoder, std::string(kVisionRoot)).in_block(0);
  if (spec.kernel.size() == 1) {
    projection_ = root.linear(spec.patch_embedding, spec.kernel[0], encoder.width);
  } else {
    Shape shape{encoder.width};
    shape.insert(shape.end(), spec.kernel.begin(), spec.kernel.end());
    kernel_ = (root / spec.patch_embedding).matrix("weight", shape);
  }
  if (spec.has_patch_bias) bias_ = (root / spec.patch_embedding).parameter("bias", {encoder.width});
  if (const auto& table = spec.positions) {
    positions_ =
        table->is_by_axis
            ? root.matrix(table->module, {2, table->side, encoder.width})
            : (root / table->module).matrix("weight", {table->side * table->side, encoder.width});
  }
  if (!encoder.names.embedding_norm.empty())
    embedding_norm_ = root.norm(encoder.names.embedding_norm, encoder.width);
  const size_t first_linear = modules.linears.size();
  for (int i = 0; i < encoder.layers.size(); ++i)
    blocks_.emplace_back(encoder.layers[i], root / encoder.names.layers / std::to_string(i),
                         kFirstEncoderBlock - i);
  for (size_t i = first_linear; spec.clamps_linears && i < modules.linears.size(); ++i)
    declare_bounds(modules.linears[i], Scope(modules, encoder, "").in_block(0));
  for (const TowerOutput& output : spec.outputs) {
    int64_t width = encoder.width;
    std::vector<Step>& steps = outputs_.emplace_back();
    for (const AlignerStep& step : output.steps) steps.push_back(declare(step, root, width));
  }
}

Tower::Step Tower::declare(const AlignerStep& step, const Scope& scope, int64_t& width) const {
  using Does = AlignerStep::Kind;
  const int64_t patches = int64_t{spec_.processor.merge} * spec_.processor.merge;
  const auto plain = [](auto function) -> Step {
    return [=](const Tensor& x, const Tensor& /*noise*/) { return function(x); };
  };
  const auto by_cell = [patches](const Tensor& x) {
    return reshape(x, {-1, patches, x.extent(1)});
  };
  const auto norm = [&](NormKind kind) {
    return plain(scope.norm(step.module, width, kind, step.epsilon));
  };
  switch (step.kind) {
    case Does::layer_norm: return norm(NormKind::layer);
    case Does::rms_norm: return norm(NormKind::rms);
    case Does::rms_from_one: return norm(NormKind::rms_from_one);
    case Does::unit_rms:
      return plain([&step](const Tensor& x) { return unit_rms(x, step.epsilon); });
    case Does::linear:
    case Does::projection:
      return [layer = scope.linear(step.module, std::exchange(width, step.count), step.count,
                                   step.kind == Does::linear)](
                 const Tensor& x, const Tensor& noise) { return (*layer)(x, noise); };
    case Does::matrix:
      return plain(
          [weight = scope.matrix(step.module, {std::exchange(width, step.count), step.count})](
              const Tensor& x) { return matmul(x, weight->as_float()); });
    case Does::gelu: return plain([](const Tensor& x) { return activate(Activation::gelu, x); });
    case Does::join_cell:
      width *= patches;
      return plain([width](const Tensor& x) { return reshape(x, {-1, width}); });
    case Does::join_by_channel:
      width *= patches;
      return plain([=](const Tensor& x) { return reshape(transpose(by_cell(x)), {-1, width}); });
    case Does::average_cell:
      return plain([=, gain = std::sqrt(std::max<int64_t>(step.count, 1))](const Tensor& x) {
        return mean(by_cell(x), {1}) * gain;
      });
    case Does::standardize: {
      Parameter* shift = (scope / step.module).parameter("std_bias", {width}, {.amount = 0});
      Parameter* scale = (scope / step.module).parameter("std_scale", {width}, {.amount = 1});
      shift->role = scale->role = Role::fixed;
      return plain([=](const Tensor& x) { return (x - shift->as_float()) * scale->as_float(); });
    }
    default:
      width *= step.count;
      return plain([&step](const Tensor& x) { return concat(Tensors(step.count, x), 1); });
  }
}

// A convolution whose stride is its size is a product.
Tensor Tower::embed(const Patches& patches, const Tensor& noise) const {
  const int64_t width = spec_.encoder.width;
  Tensor x = projection_ != nullptr
                 ? (*projection_)(patches.pixels, noise)
                 : linear(patches.pixels, reshape(kernel_->as_float(), {width, -1}));
  if (bias_ != nullptr) x = x + bias_->as_float();
  if (positions_ != nullptr) {
    const Tensor table = reshape(positions_->value(), {-1, width});
    const Tensor near = cast(gather(table, reshape(patches.entries, {-1})), DType::f32);
    x = x + sum(reshape(near, {-1, 4, width}) * expand_dims(patches.shares, 2), {1});
  }
  return embedding_norm_ ? (*embedding_norm_)(x) : x;
}

Tensors Tower::operator()(const Patches& patches, bool training) const {
  const int64_t cells = patches.order.extent(0);
  const Tensor noise = training ? Tensor(patches.noise) : Tensor();
  const Tensor cell_noise =
      training ? reshape(slice(reshape(noise, {cells, -1}), 1, 0, 1), {cells}) : Tensor();
  Tokens in_images{.mask = patches.image_mask, .noise = noise, .places = patches.places};
  const int64_t tile_side = spec_.processor.tile / spec_.processor.patch;
  in_images.pattern.typical_row = tile_side * tile_side;
  Tokens in_windows = in_images;
  in_windows.mask = patches.window_mask;
  const int64_t window_side = int64_t{spec_.window} * spec_.processor.merge;
  in_windows.pattern.typical_row = window_side * window_side;
  Forward whole(in_images, nullptr, nullptr);
  Forward windowed(in_windows, nullptr, nullptr);

  Tensors results(outputs_.size());
  Tensor x = embed(patches, noise);
  for (int64_t layer = 0; layer < blocks_.size(); ++layer) {
    x = blocks_[layer](x, spec_.is_windowed[layer] ? windowed : whole);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (spec_.outputs[i].layer != layer) continue;
      Tensor y = x;
      for (const Step& step : outputs_[i]) y = step(y, cell_noise);
      results[i] = spec_.window > 0 ? gather(y, patches.order) : y;
    }
  }
  return results;
}

}  // namespace proa
