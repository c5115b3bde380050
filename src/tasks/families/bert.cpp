#include "tasks/encoders/text_network.h"

namespace proa::task_families {
namespace {

EncoderSpec describe_bert(const Config& config) {
  return bert_like(config, "bert.");
}

}  // namespace

TaskFamily bert() {
  return {"bert",
          "bert.",
          {{"BertForSequenceClassification", Task::text_classification},
           {"BertForTokenClassification", Task::token_classification, "dslim/bert-base-NER"},
           {"BertModel", Task::embedding, "sentence-transformers/all-MiniLM-L6-v2"}},
          make_text_network<describe_bert>};
}

}  // namespace proa::task_families
