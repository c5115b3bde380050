#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace proa {

// A parser, and what must hold for any input. `make fuzz` drives these with libFuzzer, and
// `make test` with seeded mutations.
struct FuzzTarget {
  std::string_view name;
  std::vector<std::string> (*seeds)();
  void (*run)(std::string_view input);

  // False if the input is refused with an InputError. Any other exception is a fault.
  bool accepts(std::string_view input) const;
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace proa
