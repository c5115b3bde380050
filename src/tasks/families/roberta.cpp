#include "tasks/encoders/text_network.h"

namespace proa::task_families {

TaskFamily roberta() {
  return {"roberta",
          "roberta.",
          {{"RobertaForSequenceClassification", Task::text_classification},
           {"RobertaForTokenClassification", Task::token_classification},
           {"RobertaModel", Task::embedding}},
          make_text_network<roberta_like>};
}

}  // namespace proa::task_families
