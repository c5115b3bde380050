// Jinja's filters on collections.

#include <algorithm>
#include <unordered_map>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace proa::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

// Follows a path such as "function.name" or "0.role". None is the item itself.
Value follow(Value item, const Value& path, const Value& fallback = {}) {
  if (path.is_none()) return item;
  for (Value step : path.is_string() ? split(path.string(), ".", -1, Side::left) : Items{path}) {
    if (step.is_string() && find_method(step, "isdecimal")(step, {}).truth()) {
      step = apply_filter("int", step, {});
    }
    item = get_item(item, step);
    if (item.is_undefined() && !fallback.is_none()) item = fallback;
  }
  return item;
}

Value sort_key(const Value& value, const Value& case_sensitive) {
  return value.is_string() && !case_sensitive.truth() ? lower(value.string()) : value;
}

// Sorts stably by key(item).
template <class Key>
Items sorted(const Items& items, const Value& reverse, const Key& key) {
  Entries keyed;
  for (const Value& item : items) keyed.emplace_back(key(item), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return reverse.truth() ? less(b.first, a.first) : less(a.first, b.first);
  });
  Items result;
  for (const auto& entry : keyed) result.push_back(entry.second);
  return result;
}

// The arguments after the first `count`.
Arguments after(Args args, size_t count) {
  return {{args.positional.begin() + count, args.positional.end()}, args.named};
}

// Jinja's lazy filters take anything false, even None, for an empty collection.
Items items_or_none(Self self) {
  return self.truth() ? self.iterate() : Items{};
}

template <bool kKeep, bool kByAttribute>
Value select(Self self, Args args) {
  constexpr size_t kTestAt = kByAttribute ? 1 : 0;
  if (args.positional.size() < kTestAt) throw Fault("the name of an attribute is missing");
  Items kept;
  for (const Value& item : items_or_none(self)) {
    const Value subject = kByAttribute ? follow(item, args.positional[0]) : item;
    const bool passes =
        args.positional.size() == kTestAt
            ? subject.truth()
            : apply_test(args.positional[kTestAt].string(), subject, after(args, kTestAt + 1));
    if (passes == kKeep) kept.push_back(item);
  }
  return {std::move(kept), Type::generator};
}

Value map(Self self, Args args) {
  Items items = items_or_none(self);
  if (args.positional.empty()) {
    const auto [path, fallback] = args.bind({{"attribute"}, {"default", Value()}});
    for (Value& item : items) item = follow(item, path, fallback);
  } else {
    if (args.positional.size() > kMaxNesting) throw Fault("map has too many arguments");
    const Arguments rest = after(args, 1);
    for (Value& item : items) item = apply_filter(args.positional[0].string(), item, rest);
  }
  return {std::move(items), Type::generator};
}

Value join(Self self, Args args) {
  const auto [separator, path] = args.bind({{"d", ""}, {"attribute", Value()}});
  const Items items = self.iterate();
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, to_str(separator));
    append(text, to_str(follow(item, path)));
  }
  return text;
}

Value sort(Self self, Args args) {
  const auto [reverse, case_sensitive, paths] =
      args.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", Value()}});
  const Items each = paths.is_string() ? split(paths.string(), ",", -1, Side::left) : Items{paths};
  return sorted(self.iterate(), reverse, [&](const Value& item) {
    Items key;
    for (const Value& path : each) key.push_back(sort_key(follow(item, path), case_sensitive));
    return Value(std::move(key));
  });
}

Value dict_sort(Self self, Args args) {
  const auto [case_sensitive, by, reverse] =
      args.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by != "key" && by != "value") throw Fault("dictsort sorts by key or by value");
  const size_t part = by == "key" ? 0 : 1;
  return sorted(pairs_of(self), reverse,
                [&](const Value& pair) { return sort_key(pair.items()[part], case_sensitive); });
}

Value group_by(Self self, Args args) {
  const auto [path, fallback, case_sensitive] =
      args.bind({{"attribute"}, {"default", Value()}, {"case_sensitive", false}});
  const auto key = [&](const Value& item) {
    return sort_key(follow(item, path, fallback), case_sensitive);
  };
  const Items items = sorted(self.iterate(), false, key);
  Items groups;
  for (auto first = items.begin(); first != items.end();) {
    const auto end = std::find_if(first + 1, items.end(),
                                  [&](const Value& item) { return key(item) != key(*first); });
    groups.emplace_back(Items{follow(*first, path, fallback), Items(first, end)}, Type::tuple);
    first = end;
  }
  return groups;
}

Value unique(Self self, Args args) {
  const auto [case_sensitive, path] =
      args.bind({{"case_sensitive", false}, {"attribute", Value()}});
  Entries seen;
  Items kept;
  for (const Value& item : self.iterate()) {
    set_entry(seen, sort_key(follow(item, path), case_sensitive), {});
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return {std::move(kept), Type::generator};
}

template <bool kLargest>
Value extreme(Self self, Args args) {
  const auto [case_sensitive, path] =
      args.bind({{"case_sensitive", false}, {"attribute", Value()}});
  const Items items = sorted(self.iterate(), kLargest, [&](const Value& item) {
    return sort_key(follow(item, path), case_sensitive);
  });
  return items.empty() ? Value::undefined("the extreme of no items") : items[0];
}

Value sum(Self self, Args args) {
  auto [path, total] = args.bind({{"attribute", Value()}, {"start", 0}});
  for (const Value& item : self.iterate()) total = add(total, follow(item, path));
  return total;
}

Value batch(Self self, Args args) {
  const auto [size, fill] = args.bind({{"linecount"}, {"fill_with", Value()}});
  if (size.integer() < 1 || size.integer() > kMaxRange) throw Fault("batch needs a sensible size");
  const Items items = self.iterate();
  Items batches;
  for (size_t at = 0; at < items.size(); at += size.integer()) {
    Items row(items.begin() + at, items.begin() + std::min(at + size.integer(), items.size()));
    if (!fill.is_none()) row.resize(size.integer(), fill);
    batches.emplace_back(std::move(row));
  }
  return {std::move(batches), Type::generator};
}

Value reverse(Self self, Args /*args*/) {
  if (self.is_string()) return slice(self, {}, {}, -1);
  Items items = self.iterate();
  std::ranges::reverse(items);
  return {std::move(items), self.type() == Type::generator ? Type::list : Type::generator};
}

template <int kIndex>
Value end_item(Self self, Args /*args*/) {
  return get_item(self.is_indexed() || self.is_string() ? self : Value(self.iterate()), kIndex);
}

Value length(Self self, Args /*args*/) {
  return self.length();
}

Value items(Self self, Args /*args*/) {
  return {self.is_undefined() ? Items{} : pairs_of(self), Type::generator};
}

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  static const std::unordered_map<std::string_view, Builtin> kFilters{
      {"select", select<true, false>},
      {"reject", select<false, false>},
      {"selectattr", select<true, true>},
      {"rejectattr", select<false, true>},
      {"map", map},
      {"join", join},
      {"sort", sort},
      {"dictsort", dict_sort},
      {"groupby", group_by},
      {"unique", unique},
      {"min", extreme<false>},
      {"max", extreme<true>},
      {"sum", sum},
      {"batch", batch},
      {"reverse", reverse},
      {"first", end_item<0>},
      {"last", end_item<-1>},
      {"length", length},
      {"count", length},
      {"items", items},
      {"list", [](Self s, Args) -> Value { return s.iterate(); }},
  };
  const auto found = kFilters.find(name);
  return found == kFilters.end() ? nullptr : found->second;
}

}  // namespace proa::jinja
