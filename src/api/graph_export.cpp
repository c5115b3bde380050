#include "api/graph_export.h"

#include "api/padded_batch.h"
#include "convert/export.h"
#include "engine/ops/ops.h"
#include "io/gguf/folder.h"
#include "io/programs/tracing.h"
#include "models/companions.h"
#include "proa/files.h"

namespace proa {
namespace {

// A row at a time, because some layers take tokens in chunks, and so have more ops for more rows.
Tensor logits_by_row(const Network& network, const Tensor& ids) {
  const auto next_row = [&](const Tensors& state) {
    const Tensor& row = state[0];
    const PaddedBatch one({gather(ids, row)}, network.spec());
    const Tensor logits = network.logits(network(one.tokens));
    return Tensors{row + 1, scatter(state[1], row, expand_dims(logits, 0))};
  };
  const TensorType all{DType::f32, {ids.extent(0), ids.extent(1), network.spec().vocabulary}};
  return while_loop([&](const Tensors& state) { return less(state[0], ids.extent(0)); }, next_row,
                    {zeros({DType::i32, {1}}), zeros(all)})[1];
}

// From tensors as transformers takes them. The ops are the same for any batch and length.
Tensor padded_outputs(const Network& network, const Tensors& inputs) {
  const ModelSpec& spec = network.spec();
  if (!spec.takes_tokens()) {
    const Tokens images{.media = permute(inputs[0], {0, 2, 3, 1})};
    return network.outputs(network(images), images);
  }
  const Tensor& ids = inputs[0];
  const int64_t batch = ids.extent(0);
  const int64_t length = ids.extent(1);
  const auto flat = [&](const Tensor& x) { return reshape(cast(x, DType::i32), {batch * length}); };
  const auto by_text = [&](const Tensor& x) { return reshape(x, {batch, length, x.extent(1)}); };
  Tensor positions = broadcast_to(iota(length), ids.shape());
  if (spec.positions_follow_padding) {
    const Tensor counts = 1 - cast(equal(ids, *spec.padding_id), DType::f32);
    positions = cumulative_sum(counts, 1) * counts + *spec.padding_id;
  }
  Tokens tokens{.ids = flat(ids),
                .positions = flat(positions),
                .types = inputs.size() > 2 ? flat(inputs[2]) : Tensor(),
                .is_padding = equal(inputs[1], 0)};
  if (spec.head.pooling == Pooling::none) return by_text(network.outputs(network(tokens), tokens));
  tokens.pool = [&](const Tensor& x) {
    if (spec.head.pooling == Pooling::first_token)
      return reshape(slice(by_text(x), 1, 0, 1), {batch, x.extent(1)});
    const Tensor is_token = expand_dims(cast(inputs[1], DType::f32), 2);
    return sum(by_text(x) * is_token, {1}) / maximum(sum(is_token, {1}), 1e-9);
  };
  return network.outputs(network(tokens), tokens);
}

void write_program(const fs::path& file, const Exportable& model, int64_t length) {
  const int64_t longest = model.signature.longest;
  if (longest > 0 && length > longest)
    throw InputError("program_length is {}, but the model has {} positions", length, longest);
  Tensors examples;
  for (const TensorType& type : with_extent(model.signature.inputs, kLengthAxis, length))
    examples.push_back(zeros(with_extent(Types{type}, kBatchAxis, 1)[0]));
  save_program(file, model.f, examples);
}

}  // namespace

fs::path find_program(const fs::path& model) {
  if (names_gguf_file(model)) return {};
  std::error_code unknown;
  const fs::path file = fs::is_directory(model, unknown) ? model / "model.proa" : model;
  return fs::is_regular_file(file, unknown) || model.extension() == ".proa" ? file : fs::path();
}

Exportable exportable_program(const fs::path& file) {
  const SavedProgram program(file);
  return {program, {program.argument_types()}};
}

Exportable exportable_network(const ModelSource& source) {
  const auto model = std::make_shared<const Model>(as_exported(source), Weights::stored);
  const ModelSpec& spec = model->network.spec();
  if (spec.is_causal && spec.takes_tokens()) {
    throw InputError("{}: a program or ONNX cannot hold a decoder for {}; export it as safetensors",
                     source.name, name_of(spec.head.task));
  }
  Signature signature{
      .longest = spec.longest_row,
      .output_names = {spec.head.task == Task::embedding ? "embeddings" : "logits"}};
  if (spec.takes_tokens()) {
    signature.input_names = {"input_ids", "attention_mask"};
    if (spec.token_types > 1) signature.input_names.emplace_back("token_type_ids");
    signature.inputs.assign(signature.input_names.size(),
                            {DType::i64, {kBatchAxis.placeholder, kLengthAxis.placeholder}});
  } else {
    const Shape& image = spec.media.shape;
    signature.input_names = {"pixel_values"};
    signature.inputs = {{DType::f32, {kBatchAxis.placeholder, image[2], image[0], image[1]}}};
  }
  return {[model](const Tensors& x) { return Tensors{padded_outputs(model->network, x)}; },
          signature,
          [model](const fs::path& folder) {
            save_companions(model->source, model->source.tokenizer_folder(), {}, folder);
            model->merged_files(false).write_config(folder);
          }};
}

Exportable exportable_decoder(const ModelSource& source, const fs::path& tokenizer_folder,
                              const std::optional<std::string>& chat_template) {
  const auto model = std::make_shared<const Model>(as_exported(source), Weights::stored);
  const ModelSpec& spec = model->network.spec();
  if (spec.vision)
    throw InputError("export_format: a program or ONNX cannot hold a vision-language model");
  const TensorType ids{DType::i64, {kBatchAxis.placeholder, kLengthAxis.placeholder}};
  return {[model](const Tensors& x) { return Tensors{logits_by_row(model->network, x[0])}; },
          {{ids}, spec.longest_row, {"input_ids"}, {"logits"}},
          [=](const fs::path& folder) {
            save_companions(source, tokenizer_folder, chat_template, folder);
          }};
}

void export_graph(const Exportable& model, const Recipe& recipe) {
  const fs::path path = recipe.export_path;
  const bool is_onnx = recipe.export_format == ExportFormat::onnx;
  const fs::path name = is_onnx ? "model.onnx" : "model.proa";
  const NewOutput::Kind kind = kind_of_output(path, name.extension().native());
  NewOutput staged("export_path", path, kind);
  const auto write = [&](const fs::path& file) {
    is_onnx ? write_onnx(file, model.f, model.signature)
            : write_program(file, model, recipe.program_length);
  };
  if (kind == NewOutput::Kind::file) {
    write(staged.path());
  } else {
    write(staged.path() / name);
    model.save_companions(staged.path());
  }
  staged.commit();
}

}  // namespace proa
