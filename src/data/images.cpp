#include "data/images.h"

#include <fmt/format.h>
#include <algorithm>

#include "core/error.h"
#include "core/strings.h"
#include "core/threads.h"
#include "io/media/data_url.h"

namespace proa {
namespace {

fs::path find_file(std::string path, std::span<const fs::path> folders) {
  constexpr std::string_view kFileScheme = "file://";
  if (path.starts_with(kFileScheme)) path.erase(0, kFileScheme.size());
  if (path.find("://") != std::string::npos) {
    throw InputError("{:.200}: images are not downloaded; save it, and give the file's path", path);
  }
  std::string from_windows = path;
  std::ranges::replace(from_windows, '\\', '/');
  std::vector<std::string_view> tried;
  for (const fs::path& folder : folders) {
    for (const fs::path& file : {folder / path, folder / from_windows}) {
      if (std::error_code error; fs::is_regular_file(file, error)) return file;
    }
    tried.emplace_back(folder.native());
  }
  if (path.starts_with('/')) throw InputError("{:.200}: there is no such image file", path);
  throw InputError("{:.200}: there is no such image file in {}; check it, or set media_dir", path,
                   list_choices(tried));
}

}  // namespace

const std::pair<MediaFile, ImageSize>& RowImages::inspect(const std::string& source) {
  if (const auto found = known_.find(source); found != known_.end()) return found->second;
  MediaFile file;
  const std::string bytes =
      read_media(is_data_url(source) ? source : find_file(source, folders_).string(), file);
  const ImageSize size = decode_image(bytes, media_name(file.source)).size;
  return known_[source] = {std::move(file), size};
}

void RowImages::place(std::span<const ShownMedia> shown, const Tokenizer& tokenizer,
                      std::span<Example> examples, bool has_last) {
  if (shown.empty() && processor_.is_optional) return;
  std::vector<Expansion> expansions;
  std::vector<ExampleImage> images;
  for (const auto& [sources, is_video, rate] : shown) {
    const auto& [first, size] = inspect(sources[0]);
    const MediaShape shape{media_name(first.source), size, is_video ? std::ssize(sources) : 0,
                           rate};
    for (const ImageRun& run :
         expansions.emplace_back(expansion_of(shape, processor_, tokenizer)).runs) {
      const auto frame = [&](int64_t index) {
        return inspect(sources[std::min<size_t>(2 * run.part + index, sources.size() - 1)]).first;
      };
      images.push_back({run, frame(0), is_video ? std::optional(frame(1)) : std::nullopt});
    }
  }
  if (has_last) require_placeholders(expansions, processor_, examples.back().ids);
  if (shown.empty()) return;
  for (Example& example : examples) {
    for (const ImageRun& run : expand(expansions, tokenizer, example.ids, &example.labels))
      example.images.emplace_back(images[example.images.size()]).start = run.start;
  }
}

// An image's tiles come from one decoding.
std::vector<Frames> load_images(std::span<const ExampleImage> images,
                                const ImageProcessor& processor) {
  std::vector<Frames> loaded(images.size());
  const auto continues = [&](size_t i) {
    return i > 0 && i < images.size() && !images[i].next_frame &&
           images[i].part == images[i - 1].part + 1 && images[i].checksum == images[i - 1].checksum;
  };
  parallel_for(std::ssize(images), [&](int64_t i) {
    if (continues(i)) return;
    const auto fitted = [&, grid = images[i].grid](const MediaFile& file) {
      return processor.fit(decode_image(read_unchanged(file), media_name(file.source)), grid);
    };
    Frames parts = fitted(images[i]);
    if (images[i].next_frame) {
      parts.push_back(std::move(fitted(*images[i].next_frame)[0]));
      loaded[i] = std::move(parts);
      return;
    }
    do {
      loaded[i].push_back(std::move(parts.at(images[i].part)));
    } while (continues(++i));
  });
  return loaded;
}

}  // namespace proa
