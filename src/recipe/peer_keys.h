#pragma once

#include <span>
#include <string_view>

namespace proa {

// Keys that are not Proa's own, mostly from PaddleFormers, LLaMA-Factory and transformers.

// Another name for one of our keys, with the same meaning.
struct Synonym {
  std::string_view name;
  std::string_view ours;
};

// A key whose feature Proa lacks. It is accepted only if unset, or at a value that asks for
// nothing.
struct UnimplementedKey {
  std::string_view name;
  std::string_view neutral;  // Values, with commas.
  std::string_view instead;  // What to use, if anything serves.
};

std::span<const Synonym> synonyms();
std::span<const UnimplementedKey> unimplemented_keys();

// Keys that cannot change the result here, whatever their value.
std::span<const std::string_view> inert_keys();

}  // namespace proa
