// Turns a batch as transformers takes it into a network's input, and its states back into rows.
#pragma once

#include "models/layers/forward.h"
#include "proa/pretrained.h"

namespace proa {

// A network takes its rows end to end, with all padding last. So masked rows are packed in that way
// within the graph, and no layer needs to know on which side the padding was.
class PaddedBatch {
 public:
  PaddedBatch(const pretrained::Inputs& inputs, const ModelSpec& spec);

  // [batch, length, ...], from a tensor with a row for each of `tokens`. It is 0 at padding.
  Tensor by_row(const Tensor& x) const;

  // The reverse, for [batch, length].
  Tensor by_token(const Tensor& x) const;

  // What a pooling head reads of states [batch, length, width].
  Tensor pooled(const Tensor& states) const;

  // bool [batch, length]: which tokens are not padding.
  Tensor presence() const;

  Tokens tokens;

 private:
  void add_text(const pretrained::Inputs& inputs);
  void add_media(const Tensor& media);
  void pack(const Tensor& lengths);

  const ModelSpec& spec_;
  Tensor ids_, mask_;  // As given. The mask may be empty.
  Tensor row_bounds_;  // int32 [batch, 2]: where each row's tokens begin and end.
  Tensor places_;      // If the rows are packed: each given token's place among `tokens`,
  Tensor origins_;     // and the reverse.
};

// Converts ids to int32. One that is out of range stays so, and is refused when it is looked up.
Tensor as_ids(std::string_view name, const Tensor& given, int64_t vocabulary);

}  // namespace proa
