// A custom model learns to tell three spirals apart. spirals.py is the same program in Python.
#include <proa/proa.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numbers>

namespace {

using namespace proa;

constexpr int kArms = 3, kWidth = 32, kSteps = 400;

// The points, and the arm of each.
Tensors spirals(int64_t count) {
  const Tensor arms = remainder(arange(0, count, 1, DType::i64), kArms);
  const Tensor radius = random::uniform({DType::f32, {count}}, 0.1, 1);
  const Tensor noise = random::normal({DType::f32, {count}}, 0, 0.15);
  const Tensor angle = radius * 6 + arms * (2 * std::numbers::pi / kArms) + noise;
  return {stack({radius * cos(angle), radius * sin(angle)}, 1), arms};
}

struct Classifier : nn::Module {
  nn::Linear enter = add("enter", nn::Linear(2, kWidth));
  nn::LayerNorm norm = add("norm", nn::LayerNorm(kWidth));
  nn::Linear mix = add("mix", nn::Linear(kWidth, kWidth));
  nn::Linear leave = add("leave", nn::Linear(kWidth, kArms));

  Tensor operator()(const Tensor& points) const {
    const Tensor x = nn::gelu(enter(points));
    return leave(x + nn::gelu(mix(norm(x))));
  }
};

Classifier fit() {
  Classifier model;
  const optim::AdamW optimizer(
      model.parameters(),
      {.learning_rate = 0.02, .weight_decay = 0.01, .schedule = optim::cosine_schedule(kSteps)});
  const Function step = compile([&](const Tensors& batch) {
    return Tensors{
        optimizer.minimize([&] { return nn::cross_entropy(model(batch[0]), batch[1]); })};
  });
  for (int done = 0; done < kSteps; ++done) step(spirals(96));
  return model;
}

void plot(const Tensor& points, const Tensor& guesses, const std::filesystem::path& path) {
  constexpr std::array kColours{"purple", "teal", "gold"};
  const std::vector<float> xy = points.values<float>();
  std::ofstream svg(path);
  svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='-1.1 -1.1 2.2 2.2'>\n";
  for (size_t i = 0; const int32_t guess : guesses.values<int32_t>()) {
    svg << "<circle r='0.012' cx='" << xy[i] << "' cy='" << -xy[i + 1] << "' fill='"
        << kColours[guess] << "'/>\n";
    i += 2;
  }
  svg << "</svg>\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : ".";
  const Classifier model = fit();
  const Tensors test = spirals(900);
  const Tensor guesses = argmax(model(test[0]), 1);
  std::printf("accuracy: %.3f\n", mean(equal(guesses, test[1])).item());

  std::filesystem::create_directories(folder);
  plot(test[0], guesses, folder / "spirals.svg");
  save_program(folder / "spirals.proa", [&](const Tensors& x) { return Tensors{model(x[0])}; },
               {test[0]});

  // Any program can now run the model, without its code.
  const SavedProgram program(folder / "spirals.proa");
  const Tensor again = argmax(program({test[0]})[0], 1);
  std::printf("from the file: %.3f\n", mean(equal(again, test[1])).item());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
