#include "io/media/image.h"

#include <sstream>

#include "io/media/data_url.h"
#include "io/media/resize.h"
#include "support/testing.h"

namespace proa {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

Image read_ppm(const fs::path& path) {
  const std::string file = read_file(path);
  ImageSize size;
  std::istringstream(file.substr(2)) >> size.width >> size.height;
  Image image(size);
  std::copy(file.end() - std::ssize(image.bytes), file.end(), image.bytes.begin());
  return image;
}

std::string sample(const std::string& name) {
  return read_file(fixture("images/" + name));
}

std::string fault_in(std::string_view file) {
  return input_error_of([&] { decode_image(file, "photo"); });
}

TEST(Image, EveryKindOfFileGivesPillowsPixels) {
  int count = 0;
  for (const fs::path& shown : fs::directory_iterator(fixture("images/shown"))) {
    const Image expected = read_ppm(shown);
    EXPECT_EQ(decode_image(sample(shown.stem()), ""), expected) << shown;
    EXPECT_EQ(image_size(sample(shown.stem()), ""), expected.size) << shown;
    ++count;
  }
  EXPECT_EQ(count, 30);
}

TEST(Image, ResizingGivesPillowsPixels) {
  int count = 0;
  for (const fs::path& resized : fs::directory_iterator(fixture("images/resized"))) {
    if (resized.extension() != ".ppm") continue;
    const std::string name = resized.filename();
    const Filter filter = name.starts_with("bicubic")   ? Filter::bicubic
                          : name.starts_with("lanczos") ? Filter::lanczos
                                                        : Filter::bilinear;
    const Image expected = read_ppm(resized);
    EXPECT_EQ(resize(decode_image(sample("resized/noise.png"), ""), expected.size, filter),
              expected)
        << resized;
    ++count;
  }
  EXPECT_EQ(count, 24);
}

// What comes after a PNG's last pixel is not needed.
TEST(Image, AFileThatIsCutShortIsNamed) {
  for (const char* name : {"plain.jpg", "progressive.jpg", "alpha.png", "lossy.webp"}) {
    const std::string whole = sample(name);
    for (size_t size = 0; size + 24 < whole.size(); ++size)
      ASSERT_THAT(fault_in(whole.substr(0, size)), StartsWith("photo: ")) << name << size;
  }
  EXPECT_THAT(fault_in("GIF89a"), HasSubstr("not a JPEG, PNG or WebP"));
}

TEST(Image, AChangedByteGivesAnImageOfTheStatedSizeOrAnError) {
  for (const char* name : {"turned_6.jpg", "turned.png", "turned.webp"}) {
    const std::string whole = sample(name);
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string file = whole;
      file[at] ^= 0x11;
      if (fault_in(file).starts_with("photo: ")) continue;
      ASSERT_EQ(decode_image(file, "").size, image_size(file, "")) << name << at;
    }
  }
}

// The file has the pixels of a small image, so decoding would give another error.
TEST(Image, OnePastTheLimitIsRefusedFromItsHeader) {
  std::string file = sample("plain.jpg");
  const size_t sizes = file.find("\xFF\xC0") + 5;
  file.replace(sizes, 4, "\x20\x00\x20\x00", 4);
  EXPECT_EQ(image_size(file, "").area(), kMaxImagePixels);
  file[sizes + 3] = 1;
  EXPECT_THAT(fault_in(file), HasSubstr("has 8193 x 8192 pixels, but the limit is 67108864"));
}

TEST(DataUrl, HoldsBase64InEitherAlphabet) {
  EXPECT_EQ(data_url_bytes("data:image/png;base64,Zm9v\r\nYmE=", ""), "fooba");
  EXPECT_EQ(data_url_bytes("DATA:;BASE64,+/8-_w", ""), "\xFB\xFF\x3E\xFF");
  for (const char* url : {"data:image/png,abc", "data:;base64,a*", "a.png", "data:;base64"})
    EXPECT_THAT(input_error_of([&] { data_url_bytes(url, "url"); }), StartsWith("url: ")) << url;
}

}  // namespace
}  // namespace proa
