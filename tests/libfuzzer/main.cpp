// proa_fuzz NAME [libFuzzer's arguments] fuzzes one target, in the folder corpus/NAME or on the
// files that are given. Without a name it lists them.
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "core/files.h"
#include "fuzz/targets.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*run)(const uint8_t*, size_t));

int main(int argc, char** argv) {
  const auto targets = proa::fuzz_targets();
  static const auto kTarget =
      std::ranges::find(targets, argc > 1 ? argv[1] : "", &proa::FuzzTarget::name);
  if (kTarget == targets.end()) {
    for (const proa::FuzzTarget& target : targets) fmt::print("{}\n", target.name);
    return argc > 1 ? 2 : 0;
  }
  std::string corpus = fmt::format("corpus/{}", kTarget->name);
  proa::fs::create_directories(corpus);
  int number = 0;
  for (const std::string& seed : kTarget->seeds())
    proa::write_file(fmt::format("{}/seed-{}", corpus, number++), seed);

  std::vector<char*> arguments(argv, argv + argc);
  arguments.erase(arguments.begin() + 1);
  if (argc == 2 || arguments.back()[0] == '-') arguments.push_back(corpus.data());
  argc = static_cast<int>(arguments.size());
  argv = arguments.data();
  return LLVMFuzzerRunDriver(&argc, &argv, [](const uint8_t* data, size_t size) {
    kTarget->accepts({reinterpret_cast<const char*>(data), size});
    return 0;
  });
}
