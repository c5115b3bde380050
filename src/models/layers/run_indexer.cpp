#include "models/layers/run_indexer.h"

#include "engine/ops/ops.h"
#include "models/layers/compressor.h"

namespace proa {

RunIndexer::RunIndexer(const AttentionSpec& spec, const Scope& scope)
    : spec_(*spec.indexer),
      rate_(spec.indexed_run),
      rotary_(*spec.rotary),
      name_(scope.name("")),
      projection_(
          scope.linear("index_qk_proj", scope.spec().width, (spec_.heads + 1) * spec_.head_size)),
      query_norm_(scope.norm("q_layernorm", spec_.head_size)),
      key_norm_(scope.norm("k_layernorm", spec_.head_size)) {}

std::optional<Tensor> RunIndexer::operator()(const Tensor& x, Forward& pass) const {
  if (pass.auxiliary != nullptr && pass.auxiliary->wants_indexer_loss)
    throw InputError("dsa_indexer_loss_coeff is not implemented for this family; set it to 0");
  if (takes_all(spec_, rate_, pass)) return std::nullopt;
  const int64_t tokens = x.extent(0);
  const int64_t size = spec_.head_size;
  const int64_t pairs = rotary_.channels() / 2;
  const Rotary::Angles& angles = pass.angles(rotary_);
  const Tensors both =
      split((*projection_)(stop_gradient(x), pass.tokens.noise), 1, {spec_.heads * size, size});

  // A run's key turns by the angles of its first token.
  const Runs runs(rate_, pass);
  const Tensor rows =
      pass.with_last(rate_ - 1, name_ + "tokens", concat({both[1], angles.cos, angles.sin}, 1));
  const Tensor places =
      expand_dims(pass.start_of_last(rate_ - 1, runs.last_tokens), 1) + iota(rate_);
  const Tensors by_run =
      split(reshape(gather(rows, reshape(places, {-1})), {-1, rate_, rows.extent(1)}), 2,
            {size, pairs, pairs});
  const auto first = [&](const Tensor& all) { return reshape(slice(all, 1, 0, 1), {-1, pairs}); };
  const Tensor own_keys = rotary_.apply(expand_dims(key_norm_(mean(by_run[0], {1})), 1),
                                        {first(by_run[1]), first(by_run[2])});
  const Tensor keys = pass.with_all_earlier(name_ + "keys", reshape(own_keys, {-1, size}), rate_);
  if (pass.longest_row() / rate_ <= spec_.top_k) return std::nullopt;

  const Tensor q = rotary_.apply(query_norm_(reshape(both[0], {tokens, -1, size})), angles);
  const Candidates& finished = runs.finished;
  const Tensor best =
      choose_entries(spec_, {q, full({q.dtype(), {tokens, spec_.heads}}, 1), keys}, finished, pass);
  const Tensor in_row = concat({where(less(best, 0), -1, best - expand_dims(finished.first, 1)),
                                expand_dims(finished.count, 1)},
                               1);
  const Tensor positions = reshape(expand_dims(in_row, 2) * rate_ + iota(rate_), {tokens, -1});
  const Tensor is_seen =
      logical_and(less(-1, positions), less(positions, expand_dims(pass.tokens.positions + 1, 1)));
  return where(is_seen, positions + expand_dims(pass.row_starts(), 1), -1);
}

// sparse_attention has one entry as both key and value, for all heads. So an entry is a group's key
// beside its value, a query has zeros for the value, and each group counts as a query of its own.
Tensor attend_to_chosen(const Tensor& q, const KeysAndValues& kept, const Tensor& chosen,
                        double scale, const Forward& pass) {
  const auto all_of = [&](const StoredRows& stored) {
    if (pass.cache == nullptr) return stored.rows;
    return rows_of_pages(stored, pass.cache->batch_slots().pages, pass.cache->page_size(),
                         q.dtype());
  };
  const int64_t size = q.extent(2);
  const int64_t groups = kept.keys.rows.extent(1);
  const Tensor entries =
      reshape(concat({all_of(kept.keys), all_of(kept.values)}, 2), {-1, 2 * size});
  const Tensor queries =
      reshape(concat({q, zeros(q.type())}, 2), {q.extent(0) * groups, -1, 2 * size});
  const Tensor for_all = expand_dims(chosen, 1);
  const Tensor by_group =
      where(less(for_all, 0), -1, for_all * groups + expand_dims(iota(groups), 1));
  const Tensor mixed =
      pass.attend_sparsely(queries, entries, reshape(by_group, {-1, chosen.extent(1)}), scale)
          .result;
  return reshape(slice(mixed, 2, size, 2 * size), q.shape());
}

}  // namespace proa
