// Binds pretrained models and tokenizers, for proa.pretrained.

#include "api/pretrained.h"

#include <nlohmann/json.hpp>

#include "binding.h"

namespace proa::python {
namespace {

using pretrained::Inputs;
using pretrained::Outputs;
using Module = pretrained::Model;
using Text = pretrained::Tokenizer;
using Maybe = std::optional<Tensor>;
using Releasing = nb::call_guard<nb::gil_scoped_release>;

// Finds a model. That may download it, so other Python threads run meanwhile.
ModelSource locate(const std::string& name, ModelParts parts) {
  const nb::gil_scoped_release released;
  return locate_model(name, "", parts);
}

std::string_view task_of(const ModelSource& source) {
  return name_of(source.find_head().value_or(HeadChoice{Task::embedding}).task);
}

void bind_model(nb::module_& pretrained) {
  nb::class_<Inputs>(pretrained, "Inputs")
      .def(
          "__init__",
          [](Inputs* self, const Maybe& ids, const Maybe& mask, const Maybe& types,
             const Maybe& media) {
            new (self) Inputs{or_empty(ids), or_empty(mask), or_empty(types), or_empty(media)};
          },
          "ids"_a.none(), "attention_mask"_a.none(), "token_type_ids"_a.none(), "media"_a.none());
  nb::class_<Outputs>(pretrained, "Outputs")
      .def_ro("output", &Outputs::output)
      .def_ro("hidden_states", &Outputs::hidden_states)
      .def_ro("layer_states", &Outputs::layer_states);
  nb::class_<Module>(pretrained, "Model")
      .def(
          "__init__",
          [](Module* self, const std::string& name, std::optional<int64_t> rank,
             std::optional<double> alpha, const std::vector<std::string>& targets) {
            if (!rank && (alpha || !targets.empty()))
              throw InputError("lora_alpha and lora_target need a lora_rank");
            std::optional<pretrained::Adapter> adapter;
            if (rank) adapter = {*rank, alpha, targets};
            new (self)
                Module(std::make_shared<Module::Parts>(locate(name, ModelParts::all), adapter));
          },
          "name"_a, "lora_rank"_a.none(), "lora_alpha"_a.none(), "lora_target"_a)
      .def("states", &Module::states)
      .def("frozen_weights", &Module::frozen_weights)
      .def("task", [](const Module& self) { return task_of(self.parts().model().source); })
      .def("run", &Module::operator())
      .def(
          "loss",
          [](const Module& self, const Inputs& inputs, const Maybe& labels, bool is_training,
             double balance) { return self.loss(inputs, or_empty(labels), is_training, balance); },
          "inputs"_a, "labels"_a.none(), "is_training"_a, "balance"_a)
      .def("read_media",
           [](const Module& self, const std::vector<std::string>& files) {
             return self.read_media({files.begin(), files.end()});
           })
      .def(
          "generate",
          [](const Module& self, std::string_view prompts, int64_t most,
             std::optional<double> temperature, std::optional<int64_t> top_k,
             std::optional<double> top_p, std::optional<double> min_p,
             std::optional<double> penalty, std::optional<uint64_t> seed, int64_t batch_size,
             bool raw) {
            std::vector<std::pair<std::string, std::vector<int32_t>>> replies;
            for (pretrained::Reply& reply : pretrained::generate(
                     self.parts(), parse_json(prompts, "prompts"),
                     {most, temperature, top_k, top_p, min_p, penalty, seed, batch_size, raw}))
              replies.emplace_back(std::move(reply.text), std::move(reply.ids));
            return replies;
          },
          "prompts"_a, "max_new_tokens"_a, "temperature"_a.none(), "top_k"_a.none(),
          "top_p"_a.none(), "min_p"_a.none(), "repetition_penalty"_a.none(), "seed"_a.none(),
          "batch_size"_a, "raw"_a)
      .def("save", [](const Module& self, const std::string& folder) { self.save(folder); });
  pretrained.def("task_of",
                 [](const std::string& name) { return task_of(locate(name, ModelParts::config)); });
}

void bind_tokenizer(nb::module_& pretrained) {
  nb::class_<Text>(pretrained, "Tokenizer")
      .def(nb::init<const std::string&>(), Releasing())
      .def("encode", &Text::encode, Releasing())
      .def("decode", [](const Text& self, const std::vector<int32_t>& ids,
                        bool skips) { return self.decode(ids, skips); })
      .def(
          "batch",
          [](const Text& self, const std::vector<std::string>& texts,
             const std::vector<std::string>& pairs, std::optional<int64_t> most, bool pads_left) {
            const Inputs batch = self(texts, {pairs, most, pads_left});
            Tensors all{batch.ids, batch.attention_mask};
            if (batch.token_type_ids) all.push_back(batch.token_type_ids);
            return all;
          },
          "texts"_a, "pairs"_a, "max_length"_a.none(), "pads_left"_a)
      .def("render",
           [](const Text& self, std::string_view messages, std::string_view tools, bool prompts) {
             Text::Parts& parts = self.parts();
             if (!parts.chat_template) parts.chat_template = ChatTemplate::load(parts.folder);
             if (!parts.chat_template)
               throw InputError("{}: has no chat template", parts.folder.string());
             return parts.chat_template->render(parse_json(messages, "messages"),
                                                parse_json(tools, "tools"), prompts);
           })
      .def_prop_ro("size", [](const Text& self) { return self.parts().tokenizer.size(); })
      .def_prop_ro("eos_id", [](const Text& self) { return self.parts().tokenizer.eos_id(); })
      .def_prop_ro("padding_id", [](const Text& self) { return self.parts().padding_id; });
}

}  // namespace

void bind_pretrained(nb::module_ pretrained) {
  bind_model(pretrained);
  bind_tokenizer(pretrained);
}

}  // namespace proa::python
