#include "models/layers/block.h"

#include "engine/ops/ops.h"
#include "models/layers/block_observer.h"
#include "models/layers/layer_inputs.h"

namespace proa {

Block::Block(const LayerSpec& spec, const Scope& place, int index)
    : index_(index),
      scale_(place.spec().residual_scale),
      post_norm_(place.spec().post_norm),
      can_pool_early_(std::holds_alternative<AttentionSpec>(spec.mixer) &&
                      std::holds_alternative<MlpSpec>(spec.feed_forward) && !place.spec().streams) {
  const Scope scope = place.in_block(std::max(index, 0));
  const auto add_branch = [&](int site, const auto& declare, const std::string& before,
                              const std::string& after, std::string_view connection) {
    Branch& branch = branches_.emplace_back(Branch{fmt::format("block {} {}", index, site)});
    if (!before.empty()) branch.before = scope.norm(before, scope.spec().width);
    branch.sublayer = declare();
    if (!after.empty()) branch.after = scope.norm(after, scope.spec().width);
    if (scope.spec().streams)
      branch.connection = HyperConnection::declare(scope / connection, true);
  };
  const auto of_kind = [&](const auto& variant) {
    return
        [&] { return std::visit([&](const auto& kind) { return build(kind, scope); }, variant); };
  };
  const ModuleNames& names = scope.spec().names;
  if (spec.ngrams) ngrams_ = build(*spec.ngrams, scope);
  add_branch(0, of_kind(spec.mixer), names.attention_norm, names.attention_post_norm,
             names.mixer_connection);
  if (spec.cross_attention) {
    const auto declare = [&] { return build_cross_attention(*spec.cross_attention, scope); };
    add_branch(2, declare, names.cross_attention_norm, "", "");
  }
  add_branch(1, of_kind(spec.feed_forward), names.mlp_norm, names.mlp_post_norm,
             names.mlp_connection);
  if (scope.spec().layer_inputs)
    add_branch(
        3, [&] { return build_layer_input(scope, index); }, "", "post_per_layer_input_norm", "");
  if (!names.layer_scale.empty()) {
    Parameter* scale = scope.parameter(names.layer_scale, {1}, {.amount = 1});
    scale->role = Role::fixed;
    scale->is_buffer = true;
    output_scale_ = scale;
  }
  can_pool_early_ &= branches_.size() == 2 && output_scale_ == nullptr;
}

Tensor Block::operator()(const Tensor& x, Forward& pass) const {
  const OriginScope scope({.block = index_});
  Tensor y = ngrams_ ? x + ngrams_(x, pass) : x;
  for (const Branch& branch : branches_) y = run(branch, y, pass);
  if (output_scale_ != nullptr) y = y * output_scale_->as_float();
  if (const auto* observer = BlockObserver::current()) observer->visit(pass.tokens, x, y);
  return y;
}

// Once attention has mixed the tokens, the rest of a block treats each by itself.
Tensor Block::pooled(const Tensor& x, Forward& pass) const {
  const auto& pool = pass.tokens.pool;
  if (!can_pool_early_ || BlockObserver::current() != nullptr) return pool((*this)(x, pass));
  const OriginScope scope({.block = index_});
  const Branch& mixer = branches_.front();
  Forward pooling = pass;
  pooling.pools = true;
  const Tensor mixed = mixer.sublayer(mixer.before ? (*mixer.before)(x) : x, pooling);
  const Tokens few{.noise = pass.tokens.noise ? pool(pass.tokens.noise) : Tensor()};
  Forward rest(few, nullptr, pass.auxiliary, pass.dropout);
  return run(branches_.back(), add(mixer, pool(x), mixed, rest), rest);
}

Tensor Block::run(const Branch& branch, const Tensor& x, Forward& pass) const {
  const auto reading = branch.connection ? branch.connection->read(x, pass.tokens.noise)
                                         : HyperConnection::Reading{x};
  const Tensor input = branch.before ? (*branch.before)(reading.input) : reading.input;
  return add(branch, x, branch.sublayer(input, pass), pass, reading);
}

Tensor Block::add(const Branch& branch, const Tensor& x, Tensor y, const Forward& pass,
                  const HyperConnection::Reading& reading) const {
  if (!pass.dropout.spares_mixer || &branch != &branches_.front())
    y = dropout(y, pass.dropout.residual, pass.tokens.noise, branch.site);
  if (post_norm_) return (*branch.after)(y + x);
  if (branch.after) y = (*branch.after)(y);
  if (scale_ != 1) y = y * scale_;
  return branch.connection ? branch.connection->write(x, reading, y) : x + y;
}

}  // namespace proa
