#include "train/teacher.h"

#include <algorithm>

#include "data/processors/image_preprocessor.h"
#include "models/vision/spec.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_json.h"

namespace proa {
namespace {

// A head may have spare rows beyond its tokenizer's, as Qwen2.5's sizes do, so only tokens count.
std::string vocabulary_fault(const Recipe& recipe, const ModelSource& student,
                             const ModelSource& teacher) {
  const bool is_own = recipe.tokenizer_name_or_path.empty() || student.extended_tokenizer;
  const fs::path folder = is_own
                              ? student.tokenizer_folder()
                              : resolve_model(recipe.tokenizer_name_or_path, ModelParts::tokenizer);
  const int64_t rows = teacher.spec().vocabulary;
  const auto has_tokenizer = [](const fs::path& each) {
    return has_tokenizer_json(each) || fs::exists(each / "vocab.txt");
  };
  if (!has_tokenizer(folder) || !has_tokenizer(teacher.tokenizer_folder())) {
    const int64_t own = student.spec().vocabulary;
    return own == rows ? "" : fmt::format("has {} tokens, and the student {}", rows, own);
  }
  const Tokenizer ours = Tokenizer::load(folder);
  const Tokenizer theirs = Tokenizer::load(teacher.tokenizer_folder());
  if (ours.size() != theirs.size() ||
      std::min<int64_t>(ours.size(), student.spec().vocabulary) > rows)
    return fmt::format("has {} tokens, and the student {}", std::min<int64_t>(theirs.size(), rows),
                       ours.size());
  for (int32_t id = 0; id < ours.size(); ++id) {
    if (ours.id_to_token(id) == theirs.id_to_token(id)) continue;
    return fmt::format("has \"{}\" for the id {}, and the student \"{}\"",
                       theirs.id_to_token(id).value_or(""), id, ours.id_to_token(id).value_or(""));
  }
  return "";
}

// All that decides how a tower's patches are laid out.
auto patch_layout(const VisionSpec& vision) {
  const ImageProcessor& images = vision.processor;
  const PositionTable table = vision.positions.value_or(PositionTable());
  return std::tuple(images.patch, images.merge, images.tile, vision.kernel, vision.bidirectional,
                    images.scale, images.mean, images.deviation, vision.window, table.side,
                    table.joins_corners);
}

// Both models read one batch, which is laid out for the student.
bool reads_alike(const ModelSpec& student, const ModelSpec& teacher) {
  const auto layout = [](const ModelSpec& spec) {
    return std::tuple(spec.is_causal, spec.first_position(), spec.positions_follow_padding,
                      spec.head.pooling, spec.media.shape,
                      spec.vision ? std::optional(patch_layout(*spec.vision)) : std::nullopt);
  };
  const auto* ours = student.media.prepare.target<ImagePreprocessor>();
  const auto* theirs = teacher.media.prepare.target<ImagePreprocessor>();
  return layout(student) == layout(teacher) &&
         (ours == nullptr || theirs == nullptr || ours->scales_like(*theirs));
}

}  // namespace

ModelSource locate_teacher(const Recipe& recipe, const Model& student, Weights weights) {
  const std::string& name = recipe.teacher_model_name_or_path;
  ModelSource teacher =
      locate_model(name, "", weights == Weights::stored ? ModelParts::all : ModelParts::tokenizer);
  const auto refuse = [&](const std::string& fault, std::string_view remedy) {
    throw InputError("teacher_model_name_or_path: {} {}; {}", name, fault, remedy);
  };
  const ModelSpec& ours = student.network.spec();
  teacher.shows_images = ours.vision != nullptr;
  const std::optional<HeadChoice> head = teacher.find_head();
  if (!head || head->task != ours.head.task)
    refuse(fmt::format("has no head for {}", name_of(ours.head.task)), "train it first");
  if (ours.takes_tokens()) {
    if (const std::string fault = vocabulary_fault(recipe, student.source, teacher); !fault.empty())
      refuse("has another vocabulary: it " + fault,
             "choose a teacher with the student's tokenizer");
  }
  const ModelSpec theirs = teacher.spec();
  if (!reads_alike(ours, theirs))
    refuse("takes its inputs in another form than the student", "choose one of the same kind");
  if (!predicts_tokens(ours.head.task) &&
      (ours.head.labels.problem != theirs.head.labels.problem ||
       std::ssize(teachers_outputs(ours.head.labels, theirs.head.labels)) !=
           theirs.head.labels.size() ||
       ours.head.labels.size() != theirs.head.labels.size()))
    refuse("has other labels than the student", "train both on the same labels");
  return teacher;
}

std::vector<int32_t> teachers_outputs(const LabelSet& student, const LabelSet& teacher) {
  std::vector<int32_t> outputs;
  for (const std::string& name : student.names) {
    const auto found = std::ranges::find(teacher.names, name);
    if (found != teacher.names.end())
      outputs.push_back(static_cast<int32_t>(found - teacher.names.begin()));
  }
  return outputs;
}

}  // namespace proa
