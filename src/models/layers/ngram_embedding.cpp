// Qwen4's n-gram embeddings, which each stream of the residual admits through a gate.
#include <cmath>
#include <numeric>

#include "engine/ops/numeric.h"
#include "engine/ops/ops.h"
#include "models/layers/short_convolution.h"
#include "models/layers/streams.h"
#include "nn/table.h"

namespace proa {
namespace {

// The hash's constants. A checkpoint's own replace these, which depend on the vocabulary's size.
const Parameter* hash_constants(const Scope& scope, std::string_view name, const Shape& values,
                                double bound) {
  Parameter* table = scope.parameter(name, {std::ssize(values)}, {.amount = bound});
  table->role = Role::table;
  table->is_buffer = table->is_edited = true;
  table->stored = tensor(values, table->shape);
  return table;
}

class NgramEmbedding {
 public:
  NgramEmbedding(const NgramSpec& spec, const Scope& scope)
      : spec_(spec), name_(scope.name("ids")) {
    const Scope hashed = scope / "ple_embedding";
    Shape offsets(spec.head_rows.size());
    std::exclusive_scan(spec.head_rows.begin(), spec.head_rows.end(), offsets.begin(), int64_t{0});
    const auto rows = static_cast<double>(spec.rows);
    multipliers_ = hash_constants(hashed, "layer_multipliers", spec.multipliers, 0x1p64);
    head_rows_ = hash_constants(hashed, "ngram_heads_vocab_sizes", spec.head_rows, rows + 1);
    offsets_ = hash_constants(hashed, "ngram_heads_offsets", offsets, rows);
    table_ = hashed.matrix("ngram_embedding.weight", {spec.rows, spec.width / std::ssize(offsets)});
    table_->shards = spec.shards;

    const int64_t width = scope.spec().width;
    const int64_t all = scope.spec().streams->count * width;
    key_ = scope.linear("key_proj", spec.width, all);
    value_ = scope.linear("value_proj", spec.width, width);
    key_norm_ = scope.norm("norm_key", all);
    query_norm_ = scope.norm("norm_query", all);
    convolution_norm_ = scope.norm("norm_conv", all);
    filters_ = scope.parameter("conv1d.weight", {all, 1, spec.kernel});
  }

  Tensor operator()(const Tensor& streams, Forward& pass) const {
    const int64_t tokens = streams.extent(0);
    const Tensor& noise = pass.tokens.noise;
    // The default spec has no padding id, and this table has no row for one.
    const Tensor found = reshape(rows_of(*table_, rows(pass)), {tokens, -1});
    const Tensor keys = norm_by_stream(key_norm_, reshape((*key_)(found, noise), streams.shape()));
    const Tensor match =
        sum(keys * norm_by_stream(query_norm_, streams), {2}) / std::sqrt(streams.extent(2));
    const Tensor root = sqrt(maximum(abs(match), 1e-6));
    const Tensor gate = sigmoid(where(less(match, 0), -root, where(less(0, match), root, 0)));
    const Tensor admitted = expand_dims(gate, 2) * expand_dims((*value_)(found, noise), 1);
    const Tensor flat = reshape(norm_by_stream(convolution_norm_, admitted), {tokens, -1});
    const Tensor mixed = convolve_tokens(flat, *filters_, pass, std::ssize(spec_.multipliers));
    return admitted + reshape(activate(Activation::silu, mixed), streams.shape());
  }

 private:
  // Returns each token's row of the table for each head, as int32 [tokens * heads].
  Tensor rows(const Forward& pass) const {
    const Tokens& tokens = pass.tokens;
    const int64_t earlier = std::ssize(spec_.multipliers) - 1;
    const Tensor history =
        reshape(pass.with_last(earlier, name_, expand_dims(cast(tokens.ids, DType::f32), 1)), {-1});
    const Tensor own = pass.start_of_last(earlier, iota(tokens.count())) + earlier;
    const Tensors multipliers =
        split(cast(multipliers_->value(), DType::i64), 0, Shape(earlier + 1, 1));
    Tensor hash = cast(tokens.ids, DType::i64) * multipliers[0];
    Tensor id;
    Tensors by_length;
    for (int64_t back = 1; back <= earlier; ++back) {
      Tensor has_ended = less(tokens.positions, back);
      if (id) has_ended = logical_or(has_ended, equal(id, spec_.end_id));
      id = where(has_ended, spec_.end_id, cast(gather(history, own - back), DType::i64));
      hash = bitwise_xor(hash, id * multipliers[back]);
      by_length.push_back(reshape(hash, {-1, 1, 1}));
    }
    const auto by_head = [&](const Parameter* values) {
      return reshape(cast(values->value(), DType::i64), {earlier, -1});
    };
    const Tensor all = remainder(concat(by_length, 1), by_head(head_rows_)) + by_head(offsets_);
    return reshape(cast(all, DType::i32), {-1});
  }

  NgramSpec spec_;
  std::string name_;
  const Parameter* multipliers_;
  const Parameter* head_rows_;
  const Parameter* offsets_;
  Parameter* table_;
  const Linear* key_;
  const Linear* value_;
  Norm key_norm_, query_norm_, convolution_norm_;
  const Parameter* filters_;
};

}  // namespace

Sublayer build(const NgramSpec& spec, const Scope& layer) {
  return NgramEmbedding(spec, layer / "ple");
}

}  // namespace proa
