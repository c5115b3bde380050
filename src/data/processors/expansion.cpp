#include "data/processors/expansion.h"

#include <fmt/format.h>

#include <numeric>

#include "core/error.h"
#include "data/example.h"

namespace proa {
namespace {

// Idefics 3's marks, which tell where each tile lies.
constexpr std::string_view kTileFence = "<fake_token_around_image>";
constexpr std::string_view kWholeImage = "<global-img>";

// Beyond this, an M-RoPE position could overflow.
constexpr double kLongestVideoSeconds = 1e6;

void add_ids(std::vector<int32_t>& to, std::span<const int32_t> ids) {
  to.insert(to.end(), ids.begin(), ids.end());
}

class ExpansionWriter : public Expansion {
 public:
  ExpansionWriter(const Tokenizer& tokenizer, int32_t placeholder)
      : Expansion{{placeholder}}, tokenizer_(tokenizer) {}

  void add_text(std::string_view text) { add_ids(ids, ids_of(text)); }

  void add_run(ImageSize grid, int32_t token, std::string_view row_break = "") {
    const std::vector<int32_t> gap = ids_of(row_break);
    runs.push_back({static_cast<int32_t>(ids.size()), grid, static_cast<int32_t>(gap.size()),
                    static_cast<int32_t>(runs.size())});
    for (int32_t row = 0; row < grid.height; ++row) {
      if (row > 0) add_ids(ids, gap);
      ids.insert(ids.end(), grid.width, token);
    }
  }

 private:
  std::vector<int32_t> ids_of(std::string_view text) const {
    return tokenizer_.encode_ids(text, AddSpecial::no);
  }

  const Tokenizer& tokenizer_;
};

Expansion tiled_image(const MediaShape& shape, const ImageProcessor& processor,
                      const Tokenizer& tokenizer) {
  ExpansionWriter out(tokenizer, processor.placeholder());
  const ImageSize grid = processor.grid_for(shape.size, shape.name);
  const ImageSize tiles = processor.tiles_for(shape.size);
  for (int32_t row = 1; row <= tiles.height; ++row) {
    for (int32_t column = 1; column <= tiles.width; ++column) {
      out.add_text(fmt::format("{}{}<row_{}_col_{}>", row > 1 && column == 1 ? "\n" : "",
                               kTileFence, row, column));
      out.add_run(grid, processor.token);
    }
  }
  out.add_text(fmt::format("{}{}{}", tiles.area() > 0 ? "\n\n" : "", kTileFence, kWholeImage));
  out.add_run(grid, processor.token);
  out.add_text(kTileFence);
  return out;
}

Expansion whole_image(const MediaShape& shape, const ImageProcessor& processor,
                      const Tokenizer& tokenizer) {
  const ImageMarks& marks = processor.marks;
  ExpansionWriter out(tokenizer, processor.placeholder());
  out.lead = out.trail = marks.margin;
  add_ids(out.ids, marks.opening);
  out.add_run(processor.grid_for(shape.size, shape.name), processor.token, marks.row_break);
  out.add_text(marks.last_break);
  add_ids(out.ids, marks.closing);
  return out;
}

// An odd frame at the end is shown twice.
Expansion video_frames(const MediaShape& shape, const ImageProcessor& processor,
                       const Tokenizer& tokenizer) {
  const ImageSize grid = processor.grid_for_video(shape.size, shape.frames, shape.name);
  const double rate = shape.frames_per_second;
  if (!(rate > 0 && shape.frames / rate <= kLongestVideoSeconds)) {
    throw InputError("{}: fps is {}; expected a number above 0, for at most {} seconds", shape.name,
                     rate, kLongestVideoSeconds);
  }
  const VideoProcessor& video = *processor.video;
  ExpansionWriter out(tokenizer, video.token);
  for (int64_t first = 0; first < shape.frames; first += 2) {
    if (video.positions_per_second > 0) {
      // transformers multiplies in float32.
      const float step =
          static_cast<float>(video.positions_per_second) * static_cast<float>(2 / rate);
      const auto time = static_cast<int32_t>(step * static_cast<float>(out.runs.size()));
      out.add_run(grid, video.token);
      if (first > 0) out.runs.back().time = time;
      continue;
    }
    const double seconds = (first / rate + std::min(first + 1, shape.frames - 1) / rate) / 2;
    const std::string timestamp = fmt::format("<{:.1f} seconds>", seconds);
    if (first > 0) {
      out.add_text(timestamp);
    } else {
      out.lead = timestamp;
      out.replaced = {video.opening, video.token, video.closing};
    }
    out.ids.push_back(video.opening);
    out.add_run(grid, video.token);
    out.ids.push_back(video.closing);
  }
  return out;
}

int32_t placeholder_of(const Expansion& expansion) {
  return expansion.replaced[expansion.replaced.size() / 2];
}

// Builds the new sequence from the left. Text that an expansion adds waits until the tokens on
// both of its sides are known, since a tokenizer may join it with them.
class Splicer {
 public:
  explicit Splicer(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add_text(std::string_view text) {
    if (!text.empty()) edits_.emplace_back(ids.size(), text);
  }

  void add_token(int32_t id, int32_t label = kIgnoreLabel) {
    const bool is_text = label == kIgnoreLabel && !tokenizer_.is_special(id);
    if (!is_text) end_text();
    ids.push_back(id);
    labels.push_back(label);
    if (!is_text) text_start_ = ids.size();
  }

  // Tokenizes the text since the last special token again, if any was added to it. Special tokens
  // that it spells out stay text.
  void end_text() {
    if (!edits_.empty()) {
      std::string text;
      size_t done = text_start_;
      edits_.emplace_back(ids.size(), "");
      for (const auto& [place, added] : std::exchange(edits_, {})) {
        text += tokenizer_.decode(std::span(ids).subspan(done, place - done), false);
        text += added;
        done = place;
      }
      std::vector<size_t> plain(text.size());
      std::iota(plain.begin(), plain.end(), 0);
      ids.resize(text_start_);
      add_ids(ids, tokenizer_.encode_ids(text, AddSpecial::no, plain));
      labels.resize(ids.size(), kIgnoreLabel);
    }
    text_start_ = ids.size();
  }

  std::vector<int32_t> ids, labels;

 private:
  const Tokenizer& tokenizer_;
  size_t text_start_ = 0;
  std::vector<std::pair<size_t, std::string_view>> edits_;  // Each before the token at its place.
};

}  // namespace

Expansion expansion_of(const MediaShape& shape, const ImageProcessor& processor,
                       const Tokenizer& tokenizer) {
  if (shape.frames > 0) return video_frames(shape, processor, tokenizer);
  return (processor.sizing == Sizing::tiles ? tiled_image : whole_image)(shape, processor,
                                                                         tokenizer);
}

void require_placeholders(std::span<const Expansion> expansions, const ImageProcessor& processor,
                          std::span<const int32_t> ids) {
  const auto require = [&](std::string_view kind, int32_t token) {
    const int64_t wanted = std::ranges::count(expansions, token, placeholder_of);
    const int64_t found = std::ranges::count(ids, token);
    if (found == wanted) return;
    throw InputError(
        "there are {0} {1}(s), but the text has the model's {1} token ({2}) {3} time(s); {4}",
        wanted, kind, token, found,
        found < wanted ? "use a chat template that writes one for each"
                       : "leave it to the chat template to write that token");
  };
  require("image", processor.placeholder());
  if (processor.video) require("video", processor.video->token);
}

std::vector<ImageRun> expand(std::span<const Expansion> expansions, const Tokenizer& tokenizer,
                             std::vector<int32_t>& ids, std::vector<int32_t>* labels) {
  std::vector<ImageRun> runs;
  Splicer out(tokenizer);
  auto next = ids.begin();
  const auto copy_up_to = [&](auto end) {
    for (; next < end; ++next)
      out.add_token(*next, labels != nullptr ? (*labels)[next - ids.begin()] : kIgnoreLabel);
  };
  for (const Expansion& each : expansions) {
    const auto placeholder = std::find(next, ids.end(), placeholder_of(each));
    if (placeholder == ids.end()) break;
    int64_t reach = std::ssize(each.replaced) / 2;
    if (placeholder - next < reach || ids.end() - placeholder <= reach ||
        !std::equal(each.replaced.begin(), each.replaced.end(), placeholder - reach))
      reach = 0;
    copy_up_to(placeholder - reach);
    next = placeholder + reach + 1;
    out.add_text(each.lead);
    out.end_text();
    for (const ImageRun& run : each.runs)
      runs.emplace_back(run).start += static_cast<int32_t>(out.ids.size());
    for (const int32_t id : each.ids) out.add_token(id);
    out.end_text();
    out.add_text(each.trail);
  }
  copy_up_to(ids.end());
  out.end_text();
  ids = std::move(out.ids);
  if (labels != nullptr) *labels = std::move(out.labels);
  return runs;
}

}  // namespace proa
