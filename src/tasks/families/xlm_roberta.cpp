#include "tasks/encoders/text_network.h"

namespace proa::task_families {

// It differs from RoBERTa only in its tokenizer.
TaskFamily xlm_roberta() {
  return {"xlm-roberta",
          "roberta.",
          {{"XLMRobertaForSequenceClassification", Task::text_classification},
           {"XLMRobertaForTokenClassification", Task::token_classification},
           {"XLMRobertaModel", Task::embedding}},
          make_text_network<roberta_like>};
}

}  // namespace proa::task_families
