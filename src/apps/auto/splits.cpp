#include "apps/auto/splits.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/random.h"

namespace proa {
namespace {

// The rows of one input and of its near-duplicates.
struct Group {
  DataRows rows;
  double place = 0;
};

// Shuffles so that every range of the result has each class's share of the rows.
std::vector<Group> stratified(const CheckedData& data, DataSplit split, uint64_t seed) {
  std::map<uint64_t, DataRows> by_input;
  for (const DataRow& row : data.rows) {
    if (row.split.value_or(DataSplit::train) == split)
      by_input[random_bits(seed, row.group_key)].push_back(&row);
  }
  const bool has_classes = has_labels(data.kind) && data.kind != DataKind::entities;
  std::map<std::string, std::vector<DataRows>> by_class;
  for (auto& [key, rows] : by_input)
    by_class[has_classes ? rows[0]->answer : ""].push_back(std::move(rows));
  std::vector<Group> groups;
  for (auto& [label, members] : by_class) {
    const double offset = random_unit(named_key(seed, label), 0);
    for (size_t i = 0; i < members.size(); ++i)
      groups.push_back({std::move(members[i]), (i + offset) / members.size()});
  }
  std::ranges::stable_sort(groups, {}, &Group::place);
  return groups;
}

class Splitter {
 public:
  Splitter(const CheckedData& data, uint64_t seed) : data_(data), seed_(seed) {
    for (const Group& group : training_) count_labels(group, 1);
  }

  DataRows take(DataSplit split, int64_t most, DataRows& unlearnable) {
    DataRows taken;
    for (const Group& group : stratified(data_, split, seed_)) {
      for (const DataRow* row : group.rows) {
        const bool is_known =
            std::ranges::all_of(row->labels, [&](const auto& label) { return left_[label] > 0; });
        if (!is_known || std::ssize(taken) < most) (is_known ? taken : unlearnable).push_back(row);
      }
    }
    return taken.empty() ? hold_out(std::min(most, tenth_)) : taken;
  }

  DataRows rest() const {
    DataRows rows;
    for (const Group& group : training_) std::ranges::copy(group.rows, std::back_inserter(rows));
    return rows;
  }

 private:
  // A label's last rows stay to be trained on.
  DataRows hold_out(int64_t count) {
    DataRows taken;
    for (auto group = training_.begin(); group != training_.end() && std::ssize(taken) < count;
         ++group) {
      if (would_be_dropped(*group)) continue;
      if (count_labels(*group, -1)) {
        std::ranges::copy(std::exchange(group->rows, {}), std::back_inserter(taken));
      } else {
        count_labels(*group, 1);
      }
    }
    if (taken.empty())
      throw InputError("no row can be held out, as each is too long or has a label of its own");
    return taken;
  }

  // Such rows are no part of the job. Evaluation would have to score them, or stop.
  bool would_be_dropped(const Group& group) const {
    return (data_.kind == DataKind::chat || data_.kind == DataKind::preferences) &&
           std::ranges::any_of(
               group.rows, [&](const DataRow* row) { return seems_too_long(*row, data_.kind); });
  }

  // Whether some of each label is left.
  bool count_labels(const Group& group, int64_t change) {
    bool is_left = true;
    for (const DataRow* row : group.rows) {
      for (const std::string& label : row->labels) is_left &= (left_[label] += change) > 0;
    }
    return is_left;
  }

  const CheckedData& data_;
  uint64_t seed_;
  std::vector<Group> training_ = stratified(data_, DataSplit::train, seed_);
  int64_t tenth_ = (std::ssize(rest()) + 9) / 10;  // Of the rows, and not of their groups.
  std::map<std::string, int64_t> left_;
};

}  // namespace

const DataRow& DataSplits::test_row_at(const std::string& place) const {
  return *test.at(std::stoll(place.substr(place.rfind(':') + 1)) - 1);
}

fs::path split_file(const fs::path& folder, DataSplit split) {
  return folder / fmt::format("{}.jsonl", name_of(split));
}

Json DataSplits::sizes() const {
  return {{"train", train.size()}, {"validation", validation.size()}, {"test", test.size()}};
}

DataSplits split_rows(const CheckedData& data, uint64_t seed, int64_t most_validation,
                      int64_t most_test) {
  Splitter splitter(data, seed);
  DataSplits splits;
  splits.test = splitter.take(DataSplit::test, most_test, splits.unlearnable);
  splits.validation = splitter.take(DataSplit::validation, most_validation, splits.unlearnable);
  splits.train = splitter.rest();
  if (!data.mapping.chosen.empty()) splits.columns = data.mapping.record();
  return splits;
}

}  // namespace proa
