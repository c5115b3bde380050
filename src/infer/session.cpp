#include "infer/session.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/ops.h"

namespace proa {
namespace {

// New tokens are padded to one of these counts, so that few programs are compiled.
constexpr std::array<int64_t, 5> kStepSizes{1, 16, 48, 128, 256};

}  // namespace

Session::Session(const Decoder& decoder, Device& device)
    : decoder_(decoder), device_(device), logits_({DType::f32, {1, decoder.spec().vocabulary}}) {}

std::span<const float> Session::logits_after(std::span<const int32_t> ids) {
  if (ids.empty()) throw InputError("the prompt has no tokens");
  // The last token is always run, for its logits.
  const auto known = std::ranges::mismatch(history_, ids.first(ids.size() - 1)).in1;
  history_.erase(known == history_.end() || cache_.can_rewind() ? known : history_.begin(),
                 history_.end());
  reserve(std::ssize(ids) + kStepSizes.back());
  while (history_.size() < ids.size()) {
    const std::span rest = ids.subspan(history_.size());
    feed(rest.first(std::min<size_t>(rest.size(), kStepSizes.back())));
  }
  return logits_.data<const float>();
}

void Session::reserve(int64_t length) {
  if (length <= cache_.capacity()) return;
  cache_.reserve(static_cast<int64_t>(std::bit_ceil<uint64_t>(length)));
  steps_.clear();
  mask_ = Variable({DType::i32, {cache_.capacity(), 4}});
}

Session::Step& Session::step_for(int64_t tokens) {
  const int64_t size = *std::ranges::lower_bound(kStepSizes, tokens);
  Step& step = steps_[size];
  if (step.run) return step;
  const TensorType type{DType::i32, {size}};
  step.ids = Variable(type);
  step.positions = Variable(type);
  step.slots = Variable(type);
  step.run.emplace(
      [this, &step] {
        CacheAccess cache{cache_, step.slots, count_};
        const Tensor hidden = decoder_({step.ids, step.positions, mask_}, &cache);
        cache.updates.push_back(
            {logits_, linear(gather(hidden, count_ - 1), decoder_.head().value())});
        return cache.updates;
      },
      CompileOptions{.device = &device_});
  return step;
}

void Session::feed(std::span<const int32_t> ids) {
  const auto count = static_cast<int32_t>(ids.size());
  const auto past = static_cast<int32_t>(history_.size());
  Step& step = step_for(count);
  // Padding repeats the last token. No query sees it, and later tokens overwrite its slots.
  for (int32_t i = 0; i < step.ids.extent(0); ++i) {
    const int32_t token = std::min(i, count - 1);
    step.ids.data<int32_t>()[i] = ids[token];
    step.positions.data<int32_t>()[i] = past + token;
    step.slots.data<int32_t>()[i] = past + i;
  }
  const std::span<Visibility> mask = mask_.data<Visibility>();
  for (int32_t key = 0; key < cache_.capacity(); ++key) mask[key] = {key - past, count};
  count_.data<int32_t>()[0] = count;
  (*step.run)();
  history_.insert(history_.end(), ids.begin(), ids.end());
}

}  // namespace proa
