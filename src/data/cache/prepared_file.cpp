#include "data/cache/prepared_file.h"

#include <xxhash.h>

#include <bit>
#include <utility>

#include "core/error.h"

namespace proa {
namespace {

static_assert(std::endian::native == std::endian::little && sizeof(PreparedEntry) == 32 &&
              sizeof(PreparedImage) == 32 && sizeof(PreparedRow) == 40 &&
              sizeof(PreparedJudgement) == 12);

constexpr std::string_view kMagic = "PROATOK";
constexpr size_t kMagicBytes = kMagic.size() + 1;
constexpr size_t kTrailerBytes = 3 * sizeof(uint64_t);

XXH3_state_t* state_of(const std::shared_ptr<void>& checksum) {
  return static_cast<XXH3_state_t*>(checksum.get());
}

void require(bool holds, std::string_view fault) {
  if (!holds) throw InputError("{}", fault);
}

size_t in_whole_words(size_t bytes) {
  return (bytes + sizeof(int32_t) - 1) / sizeof(int32_t) * sizeof(int32_t);
}

class PreparedFile final : public TokenStore {
 public:
  explicit PreparedFile(SharedBytes file) : file_(std::move(file)) {
    std::string_view bytes = file_.bytes;
    require(bytes.starts_with(kMagic) && bytes.size() >= kMagicBytes + kTrailerBytes &&
                bytes[kMagic.size()] >= 1 && bytes[kMagic.size()] <= 5,
            "it is not of this version");
    layout_ = static_cast<PreparedLayout>(bytes[kMagic.size()]);
    const std::string_view trailer = bytes.substr(bytes.size() - kTrailerBytes);
    require(
        XXH3_64bits(bytes.data(), bytes.size() - sizeof(uint64_t)) == element<uint64_t>(trailer, 2),
        "its checksum is wrong");
    bytes = bytes.substr(kMagicBytes, bytes.size() - kMagicBytes - kTrailerBytes);
    const auto take = [&](uint64_t count, size_t width) {
      require(count <= bytes.size() / width, "it is cut short");
      return std::exchange(bytes, bytes.substr(count * width)).substr(0, count * width);
    };
    words_ = take(element<uint64_t>(trailer, 0), sizeof(int32_t));
    entries_ = take(element<uint64_t>(trailer, 1), sizeof(PreparedEntry));
    report_ = parse_report(bytes);
    require(has_sound_entries(), "its entries do not fit its tokens");
    for (int64_t example = 0; has_records() && example < size(); ++example) files_of(example);
  }

  int64_t size() const override { return entries_.size() / sizeof(PreparedEntry) - 1; }
  int64_t start(int64_t example) const override { return entry(example).token; }
  int64_t line(int64_t example) const override { return entry(example).line; }
  const DatasetReport& report() const override { return report_; }

  Example read(int64_t example, Span part) const override {
    const PreparedEntry here = entry(example);
    const auto words_from = [&](int64_t word) {
      std::vector<int32_t> words(part.size());
      std::memcpy(words.data(), &words_[sizeof(int32_t) * (word + part.begin - here.token)],
                  sizeof(int32_t) * words.size());
      return words;
    };
    Example result = row_of(example).first;
    result.ids = words_from(here.word);
    result.labels = words_from(first_label(example));
    result.fork = here.fork;
    result.shared = here.shared;
    result.images = images_of(example);
    result.facts = facts_of(example);
    return result;
  }

  std::string place(int64_t example) const override { return row_of(example).second; }

  std::vector<MediaFile> files_of(int64_t example) const override {
    if (layout_ == PreparedLayout::labelled) return {row_of(example).first.media};
    std::vector<MediaFile> files;
    for (const ExampleImage& image : images_of(example)) {
      if (files.empty() || files.back() != image) files.push_back(image);
      if (image.next_frame) files.push_back(*image.next_frame);
    }
    return files;
  }

  bool teaches(int64_t example, Span part) const override {
    if (row_of(example).first.target != Target::next_token) return true;
    const int64_t shift = first_label(example) - start(example);
    for (int64_t at = part.begin + 1; at < part.end; ++at) {
      if (element<int32_t>(words_, at + shift) != kIgnoreLabel) return true;
    }
    return false;
  }

 private:
  PreparedEntry entry(int64_t example) const { return element<PreparedEntry>(entries_, example); }
  bool has_records() const { return layout_ != PreparedLayout::tokens; }

  // What follows an example's labels.
  std::string_view records_of(int64_t example) const {
    return words_.substr(0, entry(example + 1).word * sizeof(int32_t))
        .substr((first_label(example) + span(example).size()) * sizeof(int32_t));
  }

  std::string_view facts_of(int64_t example) const {
    if (layout_ != PreparedLayout::prompts) return {};
    const std::string_view rest = records_of(example);
    require(!rest.empty() && element<uint32_t>(rest) <= rest.size() - sizeof(uint32_t),
            "a prompt's row is cut short");
    return rest.substr(sizeof(uint32_t), element<uint32_t>(rest));
  }

  std::vector<ExampleImage> images_of(int64_t example) const {
    std::vector<ExampleImage> images;
    if (!has_records() || layout_ == PreparedLayout::labelled) return images;
    const int64_t length = span(example).size();
    std::string_view rest = records_of(example);
    if (layout_ == PreparedLayout::prompts)
      rest.remove_prefix(in_whole_words(sizeof(uint32_t) + facts_of(example).size()));
    if (layout_ == PreparedLayout::judged) {
      require(rest.size() >= sizeof(PreparedJudgement), "a row is cut short");
      rest.remove_prefix(sizeof(PreparedJudgement));
    }
    for (int64_t free = 0; !rest.empty(); free = images.back().end()) {
      require(rest.size() >= sizeof(PreparedImage), "an image is cut short");
      const auto [start, grid, bytes, has_more, checksum, stamp] = element<PreparedImage>(rest);
      rest.remove_prefix(sizeof(PreparedImage));
      ImageRun run{start, grid};
      if (has_more != 0) {
        require(rest.size() >= 3 * sizeof(int32_t), "an image is cut short");
        run = {start, grid, element<int32_t>(rest), element<int32_t>(rest, 1),
               element<int32_t>(rest, 2)};
        rest.remove_prefix(3 * sizeof(int32_t));
      }
      require(bytes <= rest.size() && (!images.empty() || (bytes > 0 && run.grid != ImageSize())),
              "an image is cut short");
      MediaFile file{bytes > 0 ? std::string(rest.substr(0, bytes)) : images.back().source,
                     checksum, stamp};
      rest.remove_prefix(in_whole_words(bytes));
      if (run.grid == ImageSize()) {
        images.back().next_frame = std::move(file);
        continue;
      }
      require(
          run.start >= free && run.grid.width > 0 && run.grid.height > 0 && run.row_gap >= 0 &&
              run.part >= 0 && run.grid.area() <= length &&
              run.start + run.grid.area() + int64_t{run.row_gap} * (run.grid.height - 1) <= length,
          "an image does not fit its tokens");
      images.push_back({run, std::move(file)});
    }
    return images;
  }

  // A labelled or a judged example without its tokens, and any place of its own.
  std::pair<Example, std::string> row_of(int64_t example) const {
    if (layout_ == PreparedLayout::judged) {
      const auto [target, segment, number] = element<PreparedJudgement>(records_of(example));
      return {{.target = target, .second_segment = segment, .row_targets = {number}}, ""};
    }
    if (layout_ != PreparedLayout::labelled) return {};
    std::string_view rest = records_of(example);
    const auto take = [&](uint64_t bytes) {
      require(bytes <= rest.size(), "a row is cut short");
      return std::exchange(rest, rest.substr(bytes)).substr(0, bytes);
    };
    const auto row = element<PreparedRow>(take(sizeof(PreparedRow)));
    Example result{.target = row.target, .second_segment = row.second_segment};
    for (uint32_t i = 0; i < row.labels; ++i)
      result.row_labels.push_back(element<int32_t>(take(sizeof(int32_t))));
    const std::string_view place = take(row.place_bytes);
    result.media = {std::string(take(row.source_bytes)), row.checksum, row.stamp};
    return {std::move(result), std::string(place)};
  }

  int64_t first_label(int64_t example) const {
    const int64_t length = span(example).size();
    return has_records() ? entry(example).word + length : entry(example + 1).word - length;
  }

  bool has_sound_entries() const {
    if (entries_.empty() || entry(0).token != 0 || entry(0).word != 0) return false;
    const auto words = static_cast<int64_t>(words_.size() / sizeof(int32_t));
    for (int64_t i = 0; i < size(); ++i) {
      const PreparedEntry here = entry(i);
      const PreparedEntry next = entry(i + 1);
      if (next.token <= here.token || next.token > next.word || next.word > words) return false;
      const int64_t length = next.token - here.token;
      const int64_t used = next.word - here.word;
      const bool fits = has_records() ? used >= 2 * length : used == length || used == 2 * length;
      if (!fits || here.shared < 0 || here.shared > here.fork || here.fork >= length ||
          here.line < (i == 0 ? 1 : 0))
        return false;
    }
    return true;
  }

  SharedBytes file_;
  PreparedLayout layout_;
  std::string_view words_;
  std::string_view entries_;
  DatasetReport report_;
};

}  // namespace

PreparedLayout layout_for(const RowOptions& options) {
  if (options.kind == RowKind::labelled) return PreparedLayout::labelled;
  if (options.kind == RowKind::prompts) return PreparedLayout::prompts;
  if (options.kind == RowKind::unpaired || options.kind == RowKind::reward_pairs)
    return PreparedLayout::judged;
  return options.images ? PreparedLayout::with_images : PreparedLayout::tokens;
}

PreparedWriter::PreparedWriter(ScratchFile& output, const fs::path& folder, PreparedLayout layout)
    : output_(output),
      entries_(folder),
      checksum_(XXH3_createState(), XXH3_freeState),
      layout_(layout) {
  if (XXH3_64bits_reset(state_of(checksum_)) != XXH_OK) throw std::bad_alloc();
  write(kMagic);
  write(stored_bytes(layout));
}

void PreparedWriter::write(std::string_view bytes) {
  XXH3_64bits_update(state_of(checksum_), bytes.data(), bytes.size());
  output_.write(bytes);
}

void PreparedWriter::write_words(std::span<const int32_t> words) {
  write({reinterpret_cast<const char*>(words.data()), words.size_bytes()});
  next_.word += std::ssize(words);
}

void PreparedWriter::add(const Example& example, int64_t line, std::string_view place) {
  entries_.write(
      stored_bytes(PreparedEntry{next_.token, next_.word, line, example.fork, example.shared}));
  extend(example.ids);
  if (layout_ != PreparedLayout::tokens || example.labels != example.ids)
    write_words(example.labels);
  if (layout_ == PreparedLayout::prompts) {
    write_padded(std::string(stored_bytes(static_cast<uint32_t>(example.facts.size()))) +
                 example.facts);
  }
  if (layout_ == PreparedLayout::judged) {
    write_padded(std::string(stored_bytes(
        PreparedJudgement{example.target, example.second_segment, example.row_targets[0]})));
  }
  std::string_view last_source;
  const auto write_image = [&](const ImageRun& run, const MediaFile& file) {
    const std::string own = file.source == last_source ? "" : file.source;
    const bool has_more = run != ImageRun{run.start, run.grid};
    write_padded(std::string(
        stored_bytes(PreparedImage{run.start, run.grid, static_cast<uint32_t>(own.size()), has_more,
                                   file.checksum, file.stamp})));
    if (has_more) write_words(std::array{run.row_gap, run.part, run.time});
    write_padded(own);
  };
  for (const ExampleImage& image : example.images) {
    write_image(image, image);
    last_source = image.source;
    if (image.next_frame) write_image({}, *image.next_frame);
  }
  if (layout_ != PreparedLayout::labelled) return;
  const auto& [source, checksum, stamp] = example.media;
  write_padded(std::string(stored_bytes(PreparedRow{
      example.target, example.second_segment, static_cast<uint32_t>(example.row_labels.size()),
      static_cast<uint32_t>(place.size()), source.size(), checksum, stamp})));
  write_words(example.row_labels);
  write_padded(std::string(place) + source);
}

void PreparedWriter::write_padded(std::string record) {
  record.resize(in_whole_words(record.size()));
  write(record);
  next_.word += static_cast<int64_t>(record.size() / sizeof(int32_t));
}

void PreparedWriter::extend(std::span<const int32_t> ids) {
  write_words(ids);
  next_.token += std::ssize(ids);
}

std::unique_ptr<TokenStore> PreparedWriter::finish(const DatasetReport& report) {
  entries_.write(stored_bytes(next_));
  const SharedBytes entries = entries_.finish();
  write(entries.bytes);
  write(to_text(report));
  write(stored_bytes(next_.word));
  write(stored_bytes<uint64_t>(entries.bytes.size() / sizeof(PreparedEntry)));
  write(stored_bytes<uint64_t>(XXH3_64bits_digest(state_of(checksum_))));
  return open_prepared(output_.finish());
}

std::unique_ptr<TokenStore> open_prepared(SharedBytes file) {
  return std::make_unique<PreparedFile>(std::move(file));
}

}  // namespace proa
