// Trains a model with a loss of its own, stops once that is low, and asks the result a question.
#include <proa/proa.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: tuning RECIPE OUTPUT_DIR QUESTION [KEY=VALUE...]\n";
    return 2;
  }
  const std::string output = argv[2];
  std::vector<std::string> arguments{argv[1], "output_dir=" + output};
  arguments.insert(arguments.end(), argv + 4, argv + argc);

  proa::training::Options options;
  // The focal loss, which dwells on the tokens that the model finds hard.
  options.loss = [](const proa::training::MicroBatch& batch) {
    return -batch.log_probs * (1 - proa::exp(batch.log_probs));
  };
  options.on_metrics = [](const proa::training::Metrics& line, const proa::pretrained::Model&) {
    return !line.contains("loss") || line.at("loss") > 0.001;
  };
  proa::training::train(arguments, options);

  const proa::pretrained::Model model(output);
  std::cout << model.generate({argv[3]}, {.max_new_tokens = 80})[0].text << "\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
