#include <random>

#include "io/weights/pickle.h"
#include "io/weights/pickled_weights.h"
#include "io/weights/rewriter.h"
#include "support/testing.h"

namespace proa {
namespace {

using namespace std::string_literals;
using ::testing::HasSubstr;

std::string refusal_of_pickle(std::string_view bytes) {
  const TempDir folder;
  return input_error_of([&] { read_pickled_weights(folder.write("a.bin", bytes)); });
}

std::string repeated(std::string_view part, int64_t count) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += part;
  return text;
}

TEST(Pickle, GivesPyTorchsViewsInEachFormat) {
  const TensorMap expected = read_safetensors(fixture("model_files/views.safetensors"));
  for (const char* file : {"views_zip.bin", "views_legacy.bin", "views_protocol4.bin"}) {
    const TensorMap tensors = read_pickled_weights(fixture("model_files") / file);
    EXPECT_EQ(tensors.size(), expected.size()) << file;
    for (const auto& [name, tensor] : expected) {
      EXPECT_EQ(tensors.at(name).type, tensor.type) << file << " " << name;
      EXPECT_EQ(tensors.at(name).format, tensor.format) << file << " " << name;
      EXPECT_EQ(tensors.at(name).bytes, tensor.bytes) << file << " " << name;
    }
    const char* whole = tensors.at("whole").bytes.data();
    EXPECT_EQ(tensors.at("again").bytes.data(), whole) << "a shared storage is not copied";
    EXPECT_EQ(tensors.at("offset").bytes.data(), whole + 20 * sizeof(float));
  }
}

TEST(Pickle, FindsTheWeightsInATrainingLoopsCheckpoint) {
  const TensorMap expected = read_safetensors(fixture("model_files/views.safetensors"));
  const TensorMap tensors = read_pickled_weights(fixture("model_files/wrapped.bin"));
  EXPECT_EQ(tensors.size(), 1);
  EXPECT_EQ(tensors.at("offset").bytes, expected.at("offset").bytes);
}

TEST(Pickle, GivesPaddlesArrays) {
  const std::array<float, 6> wide{-2, -1, 0, 1, 2, 3};
  const std::array<uint16_t, 6> narrow{0xC000, 0xBF80, 0, 0x3F80, 0x4000, 0x4040};
  const auto bytes = [](const auto& values) {
    return std::string_view(reinterpret_cast<const char*>(values.data()), sizeof values);
  };
  for (const char* file : {"protocol2.pdparams", "protocol4.pdparams"}) {
    const TensorMap tensors = read_pickled_weights(fixture("model_files") / file);
    EXPECT_EQ(tensors.size(), 2);
    EXPECT_EQ(tensors.at("matrix").bytes, bytes(wide));
    EXPECT_EQ(tensors.at("narrow").type, (TensorType{DType::bf16, {2, 3}}));
    EXPECT_EQ(tensors.at("narrow").bytes, bytes(narrow));
  }
}

TEST(Pickle, RefusesAnythingElseByItsName) {
  EXPECT_THAT(refusal_of_pickle(read_file(fixture("model_files/module.bin"))),
              HasSubstr(R"(names "torch.nn.modules.linear.Linear")"));
  EXPECT_THAT(refusal_of_pickle("cmath\nsqrt\n."), HasSubstr(R"("math.sqrt")"));
  EXPECT_THAT(refusal_of_pickle("(imath\nsqrt\n."), HasSubstr(R"("math.sqrt")"));
  EXPECT_THAT(refusal_of_pickle("\x80\x04\x8c\x05torch\x8c\x04load\x93."),
              HasSubstr(R"("torch.load")"));
  EXPECT_THAT(refusal_of_pickle("cbuiltins\ntuple bytes\n."), HasSubstr("tuple bytes"));
}

TEST(Pickle, RefusesWhatIsDamagedOrTooLarge) {
  EXPECT_THAT(refusal_of_pickle(""), HasSubstr("cut short"));
  EXPECT_THAT(refusal_of_pickle("version https://git-lfs"), HasSubstr("git lfs pull"));
  EXPECT_THAT(refusal_of_pickle("}."), HasSubstr("no dict of tensors"));
  EXPECT_THAT(refusal_of_pickle("Nr\xff\xff\xff\x7f."), HasSubstr("memo is out of order"));
  EXPECT_THAT(refusal_of_pickle("h\x01."), HasSubstr("memo lacks"));
  EXPECT_THAT(refusal_of_pickle("\x8e" + std::string(8, '\xff')), HasSubstr("cut short"));
  EXPECT_THAT(refusal_of_pickle(std::string(kMaxPickleInstructions + 1, '(')),
              HasSubstr("more than the limit"));
  // Nothing follows an object's items, so depth, cycles and doubling through the memo cost nothing.
  EXPECT_THAT(refusal_of_pickle("N" + std::string(200'000, '\x85') + "."), HasSubstr("no dict"));
  EXPECT_THAT(refusal_of_pickle("]q\0h\0a."s), HasSubstr("no dict"));
  EXPECT_THAT(refusal_of_pickle("N" + repeated("q\0h\0\x86"s, 100) + "."), HasSubstr("no dict"));
  for (const char* name : {"views_zip.bin", "views_legacy.bin", "protocol4.pdparams"}) {
    const std::string whole = read_file(fixture("model_files") / name);
    EXPECT_THAT(refusal_of_pickle(whole.substr(0, whole.size() - 9)), HasSubstr("cut short"));
  }
}

TEST(Pickle, RefusesAViewThatIsLargerThanItsStorageAllows) {
  const std::string whole = read_file(fixture("model_files/views_legacy.bin"));
  const auto with = [&](const std::string& shape, const std::string& larger) {
    return refusal_of_pickle(std::string(whole).replace(whole.find(shape), shape.size(), larger));
  };
  EXPECT_THAT(with("K\x03K\x04K\x05\x87", "K\x04K\x04K\x05\x87"), HasSubstr("beyond its storage"));
  // The tensor that repeats a column has the stride 0.
  EXPECT_THAT(with("K\x04K\x03\x86", "K\x04J\xff\xff\xff\x7f\x86"), HasSubstr("8 times"));
}

TEST(TensorRewriter, CopiesRandomViewsAsIndexingDoes) {
  const TempDir folder;
  std::vector<int32_t> numbers(20'000);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto file = std::make_shared<const WatchedFile>(folder.write(
      "a", {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int32_t)}));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 40; ++trial) {
    StridedView view{trial};
    std::vector<int32_t> expected{trial};
    for (int axis = 0; axis <= trial % 3; ++axis) {
      view.extents.push_back(1 + random() % 70);
      view.strides.push_back(random() % 90);
      for (const int32_t start : std::exchange(expected, {})) {
        for (int i = 0; i < view.extents[axis]; ++i)
          expected.push_back(start + i * view.strides[axis]);
      }
    }
    TensorRewriter rewriter;
    rewriter.add_view("a", {{DType::i32, {}}, file->bytes(), file}, view, view.extents);
    ASSERT_TRUE(rewriter.finish().at("a").bytes ==
                std::string_view(reinterpret_cast<const char*>(expected.data()),
                                 expected.size() * sizeof(int32_t)))
        << trial;
  }
}

}  // namespace
}  // namespace proa
