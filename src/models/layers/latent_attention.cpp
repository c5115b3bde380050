// Multi-head latent attention (MLA). One projection, `up`, makes every head's key and value from a
// token's latent vector. Dense training applies it to each token. With a cache or an indexer it
// moves to the queries' side instead, and all heads attend to the latent vectors themselves.
#include "engine/ops/ops.h"
#include "models/layers/indexer.h"

namespace proa {
namespace {

constexpr double kEpsilon = 1e-6;  // These norms ignore rms_norm_eps in transformers.
constexpr const char* kChoice = "chosen entries";

class LatentIndexer {
 public:
  LatentIndexer(const LatentAttentionSpec& spec, const Scope& scope)
      : name_(scope.name("keys")),
        rotary_(spec.rotary),
        query_(
            scope.linear("wq_b", spec.query_rank, spec.indexer->heads * spec.indexer->head_size)),
        key_(scope.linear("wk", scope.spec().width, spec.indexer->head_size)),
        key_norm_(scope.norm("k_norm", spec.indexer->head_size, NormKind::layer, kEpsilon)),
        weights_(scope.linear("weights_proj", scope.spec().width, spec.indexer->heads)) {
    rotary_.adjacent = spec.indexer->rotates_neighbours;
  }

  IndexerInputs operator()(const Tensor& x, const Tensor& short_query, Forward& pass) const {
    const Tensor& noise = pass.tokens.noise;
    const auto rotated = [&](const Tensor& heads) {
      return rotary_.apply(reshape(heads, {x.extent(0), -1, key_->outputs()}),
                           pass.angles(rotary_));
    };
    const Tensor keys = reshape(rotated(key_norm_((*key_)(x, noise))), {x.extent(0), -1});
    return {rotated((*query_)(short_query, noise)), (*weights_)(x, noise),
            pass.with_all_earlier(name_, keys)};
  }

 private:
  std::string name_;
  Rotary rotary_;
  const Linear* query_;
  const Linear* key_;
  Norm key_norm_;
  const Linear* weights_;
};

class LatentAttention {
 public:
  LatentAttention(const LatentAttentionSpec& spec, const Scope& scope)
      : spec_(spec),
        name_(scope.name("latents")),
        heads_(scope.units(Units::Kind::heads, spec.heads, spec.heads)) {
    const int64_t width = scope.spec().width;
    const int64_t queries = spec.heads * (spec.plain_size + spec.rotary.channels());
    if (spec.query_rank > 0) {
      query_down_ = scope.linear("q_a_proj", width, spec.query_rank, spec.bias);
      query_norm_ = scope.norm("q_a_layernorm", spec.query_rank, {}, kEpsilon);
    }
    query_ = spec.query_rank > 0 ? scope.linear("q_b_proj", spec.query_rank, queries)
                                 : scope.linear("q_proj", width, queries);
    down_ =
        scope.linear("kv_a_proj_with_mqa", width, spec.rank + spec.rotary.channels(), spec.bias);
    norm_ = scope.norm("kv_a_layernorm", spec.rank, {}, kEpsilon);
    up_ = scope.linear("kv_b_proj", spec.rank, spec.heads * (spec.plain_size + spec.value_size));
    for (const Linear* layer : {query_, up_}) {
      layer->weight->outputs = {Outputs::Of::attention, {}, layer->outputs() / spec.heads};
      heads_->add_outputs(*layer, {{layer->outputs() / spec.heads}});
    }
    output_ = scope.linear("o_proj", spec.heads * spec.value_size, width, spec.bias);
    heads_->add_inputs(*output_, spec.value_size);
    if (spec.indexer && spec.indexer->choice != Sharing::takes)
      indexer_.emplace(spec, (scope / "indexer").as_indexer());
  }

  Tensor operator()(const Tensor& x, Forward& pass) const {
    const int64_t tokens = x.extent(0);
    const Tensor& noise = pass.tokens.noise;
    const int64_t rotated = spec_.rotary.channels();
    const Rotary::Angles& angles = pass.angles(spec_.rotary);
    const Tensor short_query = query_down_ != nullptr ? query_norm_((*query_down_)(x, noise)) : x;
    const Tensors q = split(reshape((*query_)(short_query, noise), {tokens, spec_.heads, -1}), 2,
                            {spec_.plain_size, rotated});
    const Tensors k = split(expand_dims((*down_)(x, noise), 1), 2, {spec_.rank, rotated});
    const Parts query{q[0], spec_.rotary.apply(q[1], angles)};
    const Parts key{norm_(k[0]), spec_.rotary.apply(k[1], angles)};
    const bool expands = spec_.indexer ? takes_all(*spec_.indexer, 1, pass) : pass.cache == nullptr;
    const Tensor mixed =
        expands ? with_keys(query, key, pass) : with_latents(query, key, x, short_query, pass);
    return (*output_)(reshape(pass.gated(heads_, mixed), {tokens, -1}), noise);
  }

 private:
  struct Parts {
    Tensor plain, rotated;  // [tokens, heads or 1, channels]
  };

  Tensor with_keys(const Parts& query, const Parts& key, const Forward& pass) const {
    const int64_t tokens = pass.tokens.count();
    // The other form cannot drop anything, and the two must agree.
    const Tensor noise = spec_.indexer ? Tensor() : pass.tokens.noise;
    const Tensor both = (*up_)(reshape(key.plain, {tokens, -1}), noise);
    const Tensors kv =
        split(reshape(both, {tokens, spec_.heads, -1}), 2, {spec_.plain_size, spec_.value_size});
    const Tensor keys = concat({kv[0], broadcast_to(key.rotated, query.rotated.shape())}, 2);
    const Tensor q = concat({query.plain, query.rotated}, 2);
    return pass.attend(name_, q, pass.keep(name_, keys, kv[1]), {spec_.scale}).result;
  }

  Tensor with_latents(const Parts& query, const Parts& key, const Tensor& x,
                      const Tensor& short_query, Forward& pass) const {
    // Zeros for the values' rows of `up`, which is then read as it lies.
    const Tensor none = zeros({x.dtype(), {x.extent(0), spec_.heads, spec_.value_size}});
    const Tensor q = concat({up_->from_heads(concat({query.plain, none}, 2)), query.rotated}, 2);
    const Tensor latents = concat({key.plain, key.rotated}, 2);
    const Tensor mixed =
        spec_.indexer ? sparsely(q, reshape(latents, {x.extent(0), -1}), x, short_query, pass)
                      : pass.attend(name_, q, pass.keep(name_, latents, {}), {spec_.scale}).result;
    const Tensor both = up_->by_heads(slice(mixed, 2, 0, spec_.rank));
    return slice(both, 2, spec_.plain_size, both.extent(2));
  }

  Tensor sparsely(const Tensor& q, const Tensor& own_latents, const Tensor& x,
                  const Tensor& short_query, Forward& pass) const {
    const Tensor latents = pass.with_all_earlier(name_, own_latents);
    const Candidates candidates{pass.row_starts(), pass.tokens.positions + 1};
    if (!indexer_) {
      // An estimate may leave out the layer that chooses.
      const auto given = pass.passed_on.find(kChoice);
      const Tensor chosen =
          given != pass.passed_on.end()
              ? cast(given->second[0], DType::i32)
              : candidates.all(std::min(pass.longest_row(), spec_.indexer->top_k));
      return pass.attend_sparsely(q, latents, chosen, spec_.scale).result;
    }
    const IndexerInputs inputs = (*indexer_)(stop_gradient(x), stop_gradient(short_query), pass);
    const Tensor chosen = choose_entries(*spec_.indexer, inputs, candidates, pass);
    // Only real numbers pass between a pipeline's stages.
    if (spec_.indexer->choice == Sharing::gives)
      pass.passed_on[kChoice] = {cast(chosen, DType::f64)};
    const auto [mixed, log_sum] = pass.attend_sparsely(q, latents, chosen, spec_.scale);
    record_indexer_loss(inputs, {q, latents, chosen, log_sum, spec_.scale}, pass);
    return mixed;
  }

  LatentAttentionSpec spec_;
  std::string name_;
  Units* heads_;
  const Linear* query_down_ = nullptr;
  const Linear* query_ = nullptr;
  const Linear* down_ = nullptr;
  const Linear* up_ = nullptr;
  const Linear* output_ = nullptr;
  Norm query_norm_, norm_;
  std::optional<LatentIndexer> indexer_;
};

}  // namespace

Sublayer build(const LatentAttentionSpec& spec, const Scope& layer) {
  return LatentAttention(spec, layer / "self_attn");
}

}  // namespace proa
