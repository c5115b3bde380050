#include "io/weights/safetensors.h"

#include <cstring>
#include <vector>

#include "support/testing.h"

namespace proa {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAre;

template <class T>
std::vector<T> values_of(const StoredTensor& tensor) {
  std::vector<T> values(tensor.bytes.size() / sizeof(T));
  std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
  return values;
}

std::string file_with(std::string_view header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + std::string(header) +
         std::string(data_bytes, 'x');
}

std::string entry(std::string_view name, std::string_view shape, std::string_view offsets,
                  std::string_view dtype = "F32") {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": {}}})", name, dtype,
                     shape, offsets);
}

TensorSource bytes_source(const std::string& name, const std::string& bytes) {
  return {name, {DType::u8, {std::ssize(bytes)}}, [=](AtomicFile& file) { file.write(bytes); }};
}

std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& file : fs::directory_iterator(folder)) names.push_back(file.path().filename());
  return names;
}

TEST(Safetensors, ReadsWhatTheReferenceLibraryWrites) {
  const TensorMap tensors = read_safetensors(fixture("formats/reference.safetensors"));
  EXPECT_EQ(tensors.size(), 6);
  EXPECT_EQ(tensors.at("f32").type, (TensorType{DType::f32, {2, 3}}));
  EXPECT_EQ(tensors.at("bf16").type, (TensorType{DType::bf16, {2, 3}}));
  EXPECT_EQ(tensors.at("f16").type, (TensorType{DType::f16, {2, 3}}));
  EXPECT_EQ(tensors.at("scalar").type, (TensorType{DType::i64, {}}));
  EXPECT_EQ(tensors.at("empty").type, (TensorType{DType::f32, {0, 4}}));
  EXPECT_THAT(values_of<float>(tensors.at("f32")), ElementsAre(1, -2, 0.5, 3, 0, -0.25));
  EXPECT_THAT(values_of<uint16_t>(tensors.at("bf16")),
              ElementsAre(0x3F80, 0xC000, 0x3F00, 0x4040, 0, 0xBE80));
  EXPECT_THAT(values_of<int64_t>(tensors.at("scalar")), ElementsAre(7));
  EXPECT_THAT(values_of<uint8_t>(tensors.at("mask")), ElementsAre(1, 0, 1));
}

TEST(Safetensors, SavingKeepsNamesTypesAndBytesAndAlignsThem) {
  const TensorMap original = read_safetensors(fixture("formats/reference.safetensors"));
  std::vector<TensorSource> sources;
  for (const auto& [name, tensor] : original) {
    sources.push_back({name, tensor.type, [bytes = tensor.bytes](auto& out) { out.write(bytes); }});
  }
  const TempDir folder;
  write_safetensors(folder.path() / "copy", sources);

  const TensorMap copy = read_safetensors(folder.path() / "copy");
  ASSERT_EQ(copy.size(), original.size());
  for (const auto& [name, tensor] : copy) {
    EXPECT_EQ(tensor.type, original.at(name).type);
    EXPECT_EQ(tensor.bytes, original.at(name).bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.bytes.data()) % size_of(tensor.type.dtype), 0);
  }
  EXPECT_THAT(read_file(folder.path() / "copy"), HasSubstr(R"("__metadata__":{"format":"pt"})"));
}

TEST(Safetensors, ExplainsEachFault) {
  const std::string a = entry("a", "[2]", "[0, 8]");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "it is empty"},
      {"<html>Not found</html>", "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"},
      {std::string(8, '\xff') + "{}", "over the limit"},
      {file_with("{" + a + "}", 8).substr(0, 20), "cut short inside its header"},
      {file_with("{" + a, 8), "not valid JSON"},
      {file_with("{\"a\":" + std::string(100000, '['), 0), "nests deeper"},
      {file_with("{" + a + "}", 5), "tensor a ends 3 bytes past the end"},
      {file_with("{" + a + "}", 12), "4 bytes belong to no tensor"},
      {file_with("{" + a + "," + a + "}", 8), "tensor a is listed twice"},
      {file_with("{" + a + "," + entry("b", "[2]", "[4, 12]") + "}", 16), "tensor b overlaps a"},
      {file_with("{" + entry("a", "[3]", "[0, 8]") + "}", 8), "takes 12 bytes"},
      {file_with("{" + entry("a", "[2]", "[8, 0]") + "}", 8), "offsets span -8"},
      {file_with("{" + entry("a", "[-2]", "[0, 8]") + "}", 8), "tensor a lacks a valid"},
      {file_with(R"({"a": 3})", 0), "tensor a lacks a valid"},
      {file_with("{" + entry("a", "[4294967296, 4294967296]", "[0, 0]") + "}", 0), "impossibly"},
      {file_with("{" + entry("a", "[8]", "[0, 8]", "F8_E5M2") + "}", 8), "type F8_E5M2"},
  };
  const TempDir folder;
  for (const auto& [bytes, cause] : cases) {
    const fs::path file = folder.write("bad", bytes);
    EXPECT_THAT(input_error_of([&] { read_safetensors(file); }),
                AllOf(StartsWith(file.string()), HasSubstr(cause)));
  }
}

TEST(Safetensors, AWrongByteCountLeavesNoFile) {
  TensorSource source = bytes_source("a", "12345");
  source.type.shape = {4};
  const TempDir folder;
  EXPECT_THROW(write_safetensors(folder.path() / "out", {&source, 1}), Error);
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(ModelWeights, EachSaveReplacesTheOneBefore) {
  const TempDir folder;
  folder.write("model-notes.safetensors", "the user's");
  const auto save = [&](const std::string& bytes, int64_t limit) {
    const std::vector sources{bytes_source("a", bytes), bytes_source("b", bytes + "b"),
                              bytes_source("c", "c")};
    write_model_weights(folder.path(), sources, limit);
    const TensorMap tensors = read_model_weights(folder.path());
    EXPECT_EQ(tensors.size(), 3);
    EXPECT_EQ(tensors.at("b").bytes, bytes + "b");
    return files_in(folder.path());
  };
  const auto single = UnorderedElementsAre("model-notes.safetensors", "model.safetensors");
  EXPECT_THAT(save("1111", 100), single);
  EXPECT_EQ(save("2222", 2).size(), 5);
  EXPECT_THAT(
      save("3333", 6),
      UnorderedElementsAre("model-notes.safetensors", "model.safetensors.index.json",
                           "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"));
  EXPECT_THAT(save("4444", 100), single);
}

TEST(ModelWeights, ExplainsAFaultyFolder) {
  const TempDir folder;
  const auto error = [&] { return input_error_of([&] { read_model_weights(folder.path()); }); };
  const auto error_with_index = [&](std::string_view map) {
    folder.write(kShardIndexFile, fmt::format(R"({{"weight_map": {{{}}}}})", map));
    return error();
  };
  EXPECT_THAT(error(), HasSubstr("has no model.safetensors"));

  const std::vector sources{bytes_source("a", "1")};
  write_safetensors(folder.path() / "one", sources);
  write_safetensors(folder.path() / "two", sources);
  EXPECT_THAT(error_with_index(""), HasSubstr("has no weight_map"));
  EXPECT_THAT(error_with_index(R"("a": "gone")"), HasSubstr("gone: this shard is in the index"));
  EXPECT_THAT(error_with_index(R"("a": "one", "b": "one")"), HasSubstr("one: tensor b is in the"));
  EXPECT_THAT(error_with_index(R"("a": "one", "b": "two")"), HasSubstr("two: tensor a is also in"));
  for (const char* map : {R"("a": "../one")", R"("a": "/one")", R"("a": "..")", R"("a": 1)"}) {
    EXPECT_THAT(error_with_index(map), HasSubstr("expected a file beside the index"));
  }
}

}  // namespace
}  // namespace proa
