#include "train/untrained_tokens.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/log.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/reduce.h"
#include "models/adapter.h"
#include "train/checkpoint/run_folder.h"
#include "train/freezing.h"

namespace proa {
namespace {

constexpr double kNearZero = 1e-3;  // Of the median row's length.
constexpr size_t kTokensShown = 8;

// Rows that pretraining never reached are still near zero, or are copies of one another.
std::vector<int32_t> untrained_rows(const Tensor& table, const std::vector<bool>& is_label) {
  const Tensor wide = cast(table, DType::f32);
  const std::vector<float> squares = to_vector<float>(sum(wide * wide, {1}));
  std::vector<float> sorted = squares;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);

  const std::span<const std::byte> bytes = bytes_of(table);
  const size_t row_bytes = bytes.size() / squares.size();
  const auto row = [&](size_t id) {
    return std::string_view(reinterpret_cast<const char*>(bytes.data()) + id * row_bytes,
                            row_bytes);
  };
  std::unordered_map<std::string_view, int> copies;
  for (size_t id = 0; id < squares.size(); ++id) ++copies[row(id)];

  std::vector<int32_t> untrained;
  for (int32_t id = 0; id < squares.size(); ++id) {
    if (is_label[id] && (squares[id] <= kNearZero * kNearZero * *median || copies[row(id)] > 1)) {
      untrained.push_back(id);
    }
  }
  return untrained;
}

std::string describe_tokens(Job& job, std::span<const int32_t> ids) {
  std::vector<std::string> shown;
  for (const int32_t id : ids.first(std::min(ids.size(), kTokensShown))) {
    const auto text =
        job.has_chat_encoder() ? job.chat_encoder().tokenizer().id_to_token(id) : std::nullopt;
    shown.push_back(text ? fmt::format("{} ({})", *text, id) : std::to_string(id));
  }
  return fmt::format("{}", fmt::join(shown, ", "));
}

bool may_join_adapter(const Job& job, const Model& model, const Parameter& table) {
  if (!model.lora || !job.source.adapter.empty() || table.replacement != nullptr ||
      frozen_by(job.recipe, model)(table) || job.recipe.train_mtp_only)
    return false;
  const std::optional<Identity> earlier = resumed_identity(job.recipe);
  return !earlier || (earlier->contains(kWholeModules) &&
                      earlier->at(kWholeModules).find(module_of(table.name)) != std::string::npos);
}

}  // namespace

void train_untrained_tokens(Job& job, Model& model, const Dataset& data) {
  Network& network = model.network;
  const std::vector<bool> is_label = data.label_set(network.spec().vocabulary);
  for (Table& layer : network.tables) {
    const Parameter* table = layer.weight;
    if (table->state || (table->replacement != nullptr && table->replacement->trainable) ||
        layer.lora)
      continue;
    std::vector<int32_t> ids = untrained_rows(table->value(), is_label);
    if (layer.rows) {
      const std::set<int32_t> trained(layer.rows->ids.begin(), layer.rows->ids.end());
      std::erase_if(ids, [&](int32_t id) { return trained.contains(id); });
    }
    if (ids.empty()) continue;
    const std::string message = fmt::format(
        "the data trains {} token(s) whose rows in {} are untrained (near zero, or copies): {}",
        ids.size(), table->name, describe_tokens(job, ids));
    if (layer.rows && layer.rows->values->trainable && job.source.adapter.empty()) {
      inform("{}; the adapter holds and trains those rows too", message);
      train_rows(model, layer, ids);
    } else if (!layer.rows && may_join_adapter(job, model, *table)) {
      inform("{}; the adapter holds and trains that table, unless frozen_modules names it",
             message);
      for (const std::string& module : copy_modules(model, {module_of(table->name)}))
        model.lora->whole_modules.push_back(module);
      model.lora_parameters.back().trainable = true;
      model.lora_parameters.back().allocate();
    } else {
      warn("{}; they cannot be learned while it is frozen", message);
      if (network.spec().tied_head) return;
    }
  }
}

}  // namespace proa
