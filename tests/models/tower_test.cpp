#include "models/vision/tower.h"

#include "data/processors/expansion.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "models/model.h"
#include "models/vision/image_tokens.h"
#include "support/model_fixtures.h"

namespace proa {
namespace {

class TowerTest : public ::testing::TestWithParam<const char*> {};

TEST_P(TowerTest, APromptWithTwoImagesGivesTheLogitsOfTransformers) {
  const fs::path folder = fixture("vision") / GetParam();
  const Model model({.folder = folder, .shows_images = true}, Weights::stored);
  const VisionSpec& vision = *model.network.spec().vision;
  const TensorMap expected = read_safetensors(folder / "expected/logits.safetensors");
  const auto stored = [&](const char* name) {
    return joined({expected.at(name)}, expected.at(name).type);
  };
  const std::vector<int32_t> ids = to_vector<int32_t>(stored("ids"));
  const auto count = static_cast<int32_t>(ids.size());

  Patches patches(vision, count);  // The rest is padding.
  std::vector<ImageRun> runs;
  std::vector<TokenPlace> places(count);
  const Tokenizer tokenizer = Tokenizer::load(folder);
  int32_t cells = 0;
  for (const char* name : {"wide.webp", "tall.jpg"}) {
    const Image image = decode_image(read_file(fixture("vision") / name), name);
    for (ImageRun run : expansion_of({name, image.size}, vision.processor, tokenizer).runs) {
      const auto first = std::find(ids.begin() + (runs.empty() ? 0 : runs.back().end()), ids.end(),
                                   vision.processor.token);
      run.start = static_cast<int32_t>(first - ids.begin());
      runs.push_back(run);
      patches.add({&vision.processor.fit(image, run.grid)[run.part], 1});
      for (int32_t cell = 0; cell < run.cells(); ++cell)
        places[run.token_of(cell)] = {.row = cells++, .earlier = cell};
    }
  }
  std::vector<int32_t> mask;
  for (int32_t i = 0; i < count; ++i) {
    mask.insert(mask.end(), {i, count, 0, 0});
    places[i].place = place_of(i, runs);
  }
  const Variable given({DType::i32, {count, TokenPlace::kWidth}});
  std::ranges::copy(places, given.data<TokenPlace>().begin());
  Tokens tokens{.ids = stored("ids"), .positions = iota(count), .mask = tensor(mask, {count, 4})};
  show_images(tokens, vision, given, (*model.network.tower())(patches));
  const Tensor states = model.network(tokens);
  EXPECT_THAT(to_vector<float>(model.network.logits(states)),
              are_logits(to_vector<float>(stored("logits"))));
}

INSTANTIATE_TEST_SUITE_P(Families, TowerTest,
                         ::testing::Values("qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "paddleocr_vl",
                                           "ernie4_5_vl_moe", "idefics3", "smolvlm", "gemma3",
                                           "mistral3", "gemma4", "qwen3_5", "qwen3_5_moe", "qwen4",
                                           "qwen4_moe", "qwen4_exp"));

}  // namespace
}  // namespace proa
