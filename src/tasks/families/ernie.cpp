#include "tasks/encoders/text_network.h"

namespace proa::task_families {
namespace {

// ERNIE 1 to 3 are BERT, with an embedding of the pretraining task.
EncoderSpec describe_ernie(const Config& config) {
  EncoderSpec spec = bert_like(config, "ernie.");
  if (config.flag("use_task_id", false)) spec.task_types = config.size("task_type_vocab_size", 3);
  return spec;
}

}  // namespace

TaskFamily ernie() {
  return {"ernie",
          "ernie.",
          {{"ErnieForSequenceClassification", Task::text_classification},
           {"ErnieForTokenClassification", Task::token_classification},
           {"ErnieModel", Task::embedding}},
          make_text_network<describe_ernie>};
}

}  // namespace proa::task_families
