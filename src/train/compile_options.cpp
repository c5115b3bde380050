#include "train/compile_options.h"

#include "core/log.h"
#include "core/strings.h"
#include "engine/check/choose.h"
#include "engine/compiler/evaluate.h"
#include "engine/compiler/passes.h"
#include "models/int8_weights.h"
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

void require_int8(const Recipe& recipe, const Model& model, const Device& device) {
  if (!device.int8_form({DType::f32, {1, 1}}, false))
    throw InputError(
        "int8 needs a CPU or an NVIDIA card from sm_80 on, which {} is not; set it to false",
        device.name);
  if (recipe.fp8) throw InputError("int8 and fp8 are both true; choose one");
  if (std::ranges::any_of(model.network.parameters, &Parameter::is_quantized))
    throw InputError("int8 would round a quantized base a second time; set it to false");
  if (frozen_matrices(model).empty()) {
    throw InputError(
        "int8 applies to frozen linear layers, and this run has none; set {}int8=false",
        model.lora ? "" : "fine_tuning=lora or ");
  }
}

}  // namespace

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
  // A CPU's larger convolutions are float32 anyway, and batch norm magnifies the others' rounding.
  if (device.uses_host_memory() &&
      std::ranges::count(model.network.parameters, Role::statistic, &Parameter::role) > 0)
    options.precision = DType::f32;
  // FP8 products quantize the weights themselves, and would leave the copies unread.
  if (recipe.fp16_opt_level == OptLevel::o2 && recipe.nproc == 1 && !model.source.fp8 &&
      stores_narrow(options) && !device.uses_host_memory()) {
    options.working_copies = working_copies(model, options.precision);
  }
  if (recipe.int8) {
    require_int8(recipe, model, device);
    options.int8 = int8_weights(model);
    std::erase_if(options.working_copies, [&](const WorkingCopy& each) {
      const bool is_head = predicts_tokens(model.network.spec().head.task) &&
                           &each.weight.node() == &model.network.lm_head().value().node();
      return each.weight.rank() == 2 && !each.weight.node().is_variable && !is_head;
    });
  }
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
