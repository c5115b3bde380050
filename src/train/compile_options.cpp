#include "train/compile_options.h"

#include "core/log.h"
#include "core/strings.h"
#include "engine/check/choose.h"
#include "engine/compiler/evaluate.h"
#include "engine/compiler/passes.h"
#include "train/precision.h"

namespace proa {
namespace {

std::vector<WorkingCopy> working_copies(const Model& model, DType precision) {
  const Network& network = model.network;
  std::vector<WorkingCopy> copies;
  for (const Parameters* group : {&network.parameters, &model.lora_parameters}) {
    for (const Parameter& parameter : *group) {
      if (parameter.replacement != nullptr || parameter.is_quantized()) continue;
      const Tensor& weight = parameter.value();
      const bool is_only_looked_up =
          network.spec().takes_tokens() &&
          (&parameter == &network.embedding() || &parameter == network.embedding().replacement) &&
          !network.spec().tied_head;
      if (weight.rank() < 2 || weight.rank() > 3 || kind_of(weight.dtype()) != Kind::real ||
          weight.node().op != nullptr || weight.dtype() == precision || is_only_looked_up) {
        continue;
      }
      copies.push_back({weight, Variable({precision, weight.shape()})});
    }
  }
  return copies;
}

// Once a weight has its copies, only lookups in an embedding read the checkpoint's pages again.
std::shared_ptr<Int8Weights> int8_weights(const Recipe& recipe, const Model& model,
                                          const Device& device) {
  if (!device.int8_form({DType::f32, {1, 1}}, false))
    throw InputError("int8 is implemented only on the CPU, not on {}; set it to false",
                     device.name);
  if (recipe.fp8) throw InputError("int8 and fp8 are both true; choose one");
  if (std::ranges::any_of(model.network.parameters, &Parameter::is_quantized))
    throw InputError("int8 would round a quantized base a second time; set it to false");
  if (frozen_matrices(model).empty()) {
    throw InputError(
        "int8 applies to frozen weights, and this run trains them all; set fine_tuning=lora or "
        "int8=false");
  }
  auto weights = std::make_shared<Int8Weights>();
  for (const Parameter* matrix : frozen_matrices(model)) {
    if (matrix->state) weights->frozen_variables.insert(matrix->state.node().values[0].get());
  }
  std::set<std::shared_ptr<const MappedFile>> files;
  for (const auto& [name, tensor] : model.stored.tensors()) files.insert(tensor.file);
  weights->release = [files](std::string_view bytes) {
    for (const auto& file : files) {
      const std::string_view all = file->bytes();
      if (!std::less()(bytes.data(), all.data()) &&
          std::less()(bytes.data(), all.data() + all.size()))
        file->release(bytes);
    }
  };
  return weights;
}

}  // namespace

std::set<const Parameter*> frozen_matrices(const Model& model) {
  const Network& network = model.network;
  std::set<const Parameter*> matrices;
  for (const Linear& layer : network.linears) {
    if (!layer.convolution && layer.kind != Linear::Kind::router) matrices.insert(layer.weight);
  }
  if (predicts_tokens(network.spec().head.task)) matrices.insert(&network.lm_head());
  std::erase_if(matrices, [](const Parameter* matrix) {
    return matrix->trainable || matrix->replacement != nullptr;
  });
  return matrices;
}

CompileOptions compile_options(const Recipe& recipe, const Model& model) {
  return compile_options(recipe, model, choose_device(recipe.device));
}

CompileOptions compile_options(const Recipe& recipe, const Model& model, Device& device) {
  CompileOptions options{.device = &device,
                         .disabled_passes = split_list(recipe.disable_passes),
                         .precision = precision_on(device, recipe)};
  if (options.precision == DType::f16 && !stores_narrow(options)) {
    inform("{} gains nothing from fp16, so it computes in float32", options.device->name);
    options.precision = DType::f32;
  }
  // FP8 products quantize the weights themselves, and would leave the copies unread.
  if (recipe.fp16_opt_level == OptLevel::o2 && recipe.nproc == 1 && !model.source.fp8 &&
      stores_narrow(options) && !device.uses_host_memory()) {
    options.working_copies = working_copies(model, options.precision);
  }
  if (recipe.int8) options.int8 = int8_weights(recipe, model, device);
  return options;
}

void fill_working_copies(const CompileOptions& options) {
  for (const auto& [weight, copy] : options.working_copies) {
    assign({{copy, cast(weight, copy.dtype())}});
    copy.node().values[0]->in(options.device->memory, Access::write);  // Frees the host's copy.
  }
}

std::string describe_device(const CompileOptions& options) {
  const std::string place =
      fmt::format("{} ({})", options.device->name, options.device->description());
  return place + (stores_narrow(options) ? fmt::format(" in {}", name_of(options.precision)) : "") +
         (options.int8 ? " with frozen weights in int8" : "");
}

}  // namespace proa
