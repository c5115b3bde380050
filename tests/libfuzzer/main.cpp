// proa_fuzz NAME [libFuzzer's arguments] fuzzes one target, in the folder corpus/NAME or on the
// files that are given. Without a name it lists them.
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "core/files.h"
#include "fuzz/targets.h"

namespace {

const proa::FuzzTarget* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static std::vector<char*> arguments(*argv, *argv + *argc);
  const auto targets = proa::fuzz_targets();
  const auto named =
      std::ranges::find(targets, *argc > 1 ? arguments[1] : "", &proa::FuzzTarget::name);
  if (named == targets.end()) {
    for (const proa::FuzzTarget& target : targets) fmt::print("{}\n", target.name);
    std::exit(*argc > 1 ? 2 : 0);
  }
  chosen = &*named;
  static std::string corpus = fmt::format("corpus/{}", chosen->name);
  proa::fs::create_directories(corpus);
  int number = 0;
  for (const std::string& seed : chosen->seeds())
    proa::write_file(fmt::format("{}/seed-{}", corpus, number++), seed);

  arguments.erase(arguments.begin() + 1);
  if (*argc == 2 || arguments.back()[0] == '-') arguments.push_back(corpus.data());
  *argc = static_cast<int>(arguments.size());
  *argv = arguments.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
