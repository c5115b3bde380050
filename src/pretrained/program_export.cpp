#include "pretrained/program_export.h"

#include "convert/export.h"
#include "models/companions.h"
#include "ops/ops.h"
#include "pretrained/pretrained.h"
#include "proa/files.h"

namespace proa {
namespace {

// A row at a time, because some layers take tokens in chunks, and so have more ops for more rows.
Tensor logits_by_row(const Decoder& decoder, const Tensor& ids) {
  const auto next_row = [&](const Tensors& state) {
    const Tensor& row = state[0];
    const Tensor logits = decoder.logits(decoder(whole_rows(gather(ids, row), decoder.spec())));
    return Tensors{row + 1, scatter(state[1], row, expand_dims(logits, 0))};
  };
  const TensorType all{DType::f32, {ids.extent(0), ids.extent(1), decoder.spec().vocabulary}};
  return while_loop([&](const Tensors& state) { return less(state[0], ids.extent(0)); }, next_row,
                    {zeros({DType::i32, {1}}), zeros(all)})[1];
}

}  // namespace

void export_program(const ModelSource& source, const fs::path& tokenizer_folder,
                    const std::optional<std::string>& chat_template, int64_t length,
                    const fs::path& path) {
  const bool is_file = path.extension() == ".proa";
  if (is_file && fs::exists(path))
    throw InputError("export_path: {} exists; remove it or choose another", path.string());
  require_vacant("export_path", path);
  const Model model(as_exported(source), Weights::stored);
  const int64_t positions = model.decoder.spec().longest_row;
  if (positions > 0 && length > positions)
    throw InputError("program_length is {}, but the model has {} positions", length, positions);
  const auto write = [&](const fs::path& file) {
    save_program(file,
                 [&](const Tensors& x) { return Tensors{logits_by_row(model.decoder, x[0])}; },
                 {zeros({DType::i64, {1, length}})});
  };
  if (is_file) return write(path);
  StagedFolder staged(path);
  write(staged.path() / kProgramFile);
  save_companions(source, tokenizer_folder, chat_template, staged.path());
  staged.commit();
}

}  // namespace proa
