// Binds the trainer, for runs that must be in Python's own process.

#include "api/training.h"

#include <nanobind/stl/function.h>

#include <nlohmann/json.hpp>

#include "binding.h"

namespace proa::python {

void bind_training(nb::module_ training) {
  using training::MicroBatch;
  nb::class_<MicroBatch> batch(
      training, "MicroBatch",
      "What a custom loss is given. Its rows lie end to end, and are followed by padding. A "
      "position is a token, or a row for a model that classifies whole rows.");
  for (const auto& [name, member, summary] :
       std::initializer_list<std::tuple<const char*, Tensor MicroBatch::*, const char*>>{
           {"input_ids", &MicroBatch::input_ids, "[tokens]"},
           {"rows", &MicroBatch::rows, "[tokens]: which of the step's rows each is from."},
           {"labels", &MicroBatch::labels,
            "For each position the next token or the class, or -100; or else its numbers."},
           {"mask", &MicroBatch::mask, "[positions]: which have a label."},
           {"hidden_states", &MicroBatch::hidden_states, "[positions, width]"},
           {"logits", &MicroBatch::logits,
            "[positions, classes], held only if the loss uses them."},
           {"log_probs", &MicroBatch::log_probs, "[positions]: of each label, or 0."}}) {
    const auto read = [name = name, member = member](const MicroBatch& self) {
      if (!(self.*member)) throw InputError("this model's micro-batches have no {}", name);
      return self.*member;
    };
    batch.def_prop_ro(name, read, summary);
  }

  // The functions' wrappers take the interpreter's lock for each call.
  training.def(
      "train",
      [](const std::vector<std::string>& arguments,
         const std::function<std::string(std::string)>& ask,
         const std::function<void(std::string, pretrained::Model)>& on_metrics,
         const std::function<bool()>& should_stop,
         const std::optional<std::function<Tensor(MicroBatch)>>& loss) {
        training::Session session{
            .ask = [&](const Json& question) { return Json::parse(ask(to_json_line(question))); },
            .on_metrics =
                [&](const Json& line, const pretrained::Model& model) {
                  on_metrics(to_json_line(line), model);
                },
            .should_stop = std::cref(should_stop)};
        if (loss) session.loss = std::cref(*loss);
        const nb::gil_scoped_release released;
        training::train_here(arguments, std::move(session));
      },
      "arguments"_a, "ask"_a, "on_metrics"_a, "should_stop"_a, "loss"_a.none());
}

}  // namespace proa::python
