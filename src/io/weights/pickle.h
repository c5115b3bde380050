// Parses Python's pickles as data. Nothing that a pickle names is imported or called.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace proa {

// A state dict takes about 35 instructions for each tensor.
inline constexpr int64_t kMaxPickleInstructions = 5'000'000;

// An object of a pickle. Objects may be shared, and may hold themselves.
struct PickleValue {
  enum class Kind : uint8_t {
    other,       // None or a real.
    integer,     // `number`, which may be a boolean.
    text,        // `text`: a string, bytes, or an integer that is too long for `number`.
    sequence,    // `items`: a tuple, a list or a set.
    dict,        // `items`: keys and values in turn.
    global,      // `text` is the name of a function or class, without its module.
    call,        // `text` is that of the callee, and `items` holds the tuple of arguments.
    persistent,  // `items` holds the id of something that lies outside the pickle.
  };

  Kind kind = Kind::other;
  int64_t number = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
  const PickleValue* state = nullptr;  // What __setstate__ would get.
};

// The objects of one pickle. Its texts point into the bytes that it was parsed from.
class Pickle {
 public:
  // Parses the pickle at the start of `bytes`, and removes it from them. Throws InputError if it
  // names anything but tensors and plain containers.
  Pickle(std::string_view& bytes, const std::string& path);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  const std::deque<PickleValue>& values() const { return values_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace proa
