// What is behind the public pretrained::Model and pretrained::Tokenizer.
#pragma once

#include "generate/chat/processor.h"
#include "models/model.h"
#include "proa/pretrained.h"

namespace proa::pretrained {

struct Tokenizer::Parts {
  fs::path folder;
  proa::Tokenizer tokenizer;
  std::optional<int32_t> padding_id;
  std::optional<ChatTemplate> chat_template;  // Read when it is first needed.
};

// A model whose trainable parameters are held in states.
class Model::Parts {
 public:
  // Writes the tokenizer and the other files that go with the weights.
  using Companions = std::function<void(const fs::path& folder)>;

  Parts(const ModelSource& source, const std::optional<Adapter>& new_adapter);

  // How a trainer reads text, where that is not as the model's own files say.
  struct ChatSettings {
    std::string chat_template;
    fs::path tokenizer_folder;
    bool thinks = true;
  };

  // Borrows a trainer's model. The states are copies, made when the model is first used, because
  // tensors never change and the trainer's variables do.
  Parts(proa::Model& borrowed, Companions companions, ChatSettings chat);

  // Ends the loan, and passes on what was assigned to the states. Returns whether anything was.
  bool give_back();

  // These throw InputError after the loan.
  const proa::Model& model();
  const NamedStates& states();
  const ChatProcessor& processor();

  Companions add_companions;

 private:
  struct Loan {
    Parameter* parameter;
    Tensor value;
  };

  std::unique_ptr<proa::Model> owned_;
  proa::Model* model_;
  ChatSettings chat_;
  std::optional<ChatProcessor> processor_;
  NamedStates states_;
  std::vector<Loan> loans_;
};

// Model::generate, for prompts as JSON, whose messages may have tool calls and any other fields.
std::vector<Reply> generate(Model::Parts& parts, const Json& prompts, const Generation& settings);

}  // namespace proa::pretrained
