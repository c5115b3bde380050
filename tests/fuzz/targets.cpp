#include "fuzz/targets.h"

#include <xxhash.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/strings.h"
#include "core/unicode.h"
#include "data/arrange.h"
#include "data/cache/token_file.h"
#include "data/rows/notations.h"
#include "fuzz/server_targets.h"
#include "io/gguf/folder.h"
#include "io/media/image.h"
#include "io/media/sound.h"
#include "io/weights/safetensors.h"
#include "support/loading.h"
#include "support/reading.h"

namespace proa {
namespace {

// Not synced, which would take most of the time.
fs::path scratch(std::string_view name, std::string_view bytes) {
  static const TempDir kFolder;
  fs::path path = kFolder.path() / name;
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::vector<Json> stored_rows(std::string_view name) {
  std::vector<Json> rows;
  for (const std::string& line : split_list(read_file(fixture(name)), '\n'))
    rows.push_back(Json::parse(line));
  return rows;
}

Seeds safetensors_seeds() {
  return {read_file(fixture("formats/reference.safetensors"))};
}

void check_weights(std::string_view file_name, std::string_view input) {
  for (const auto& [name, tensor] : read_weights_file(scratch(file_name, input))) {
    const std::string_view file = tensor.file->bytes();
    require(tensor.bytes.size() == tensor.type.bytes(), "a tensor has the bytes of its shape");
    require(tensor.bytes.begin() >= file.begin() && tensor.bytes.end() <= file.end(),
            "a tensor lies in its file");
  }
}

// Most of the second is its header.
Seeds gguf_seeds() {
  const std::string file = read_file(fixture("formats/blocks.gguf"));
  const fs::path path = scratch("seed.gguf", file);
  const Json metadata = read_gguf(path).metadata.json();
  const GgufSource table{"token_embd.weight", {1, 32}, GgufType::q8_0, 1, [](int64_t) {
                           return std::vector<float>(32, 1);
                         }};
  std::vector tensors(3, table);
  tensors[1].name = "rope_freqs.weight";
  tensors[2].name = "blk.0.attn_q.weight";
  write_gguf(path, metadata, tensors);
  return {file, read_file(path)};
}

void fuzz_gguf(std::string_view input) {
  const GgufFile file = read_gguf(scratch("a.gguf", input));
  for (const auto& [name, tensor] : file.tensors) {
    const std::string_view whole = tensor.file->bytes();
    require(tensor.bytes.begin() >= whole.begin() && tensor.bytes.end() <= whole.end(),
            "a tensor lies in its file");
    require(std::ssize(tensor.values()) == element_count(tensor.shape), "a tensor fills its shape");
  }
  for (const auto& [name, text] : files_from_gguf(file))
    require(!name.ends_with(".json") || Json::accept(text), "a JSON file is JSON");
}

Seeds pickle_seeds() {
  Seeds seeds;
  for (const char* name : {"views_zip.bin", "views_legacy.bin", "views_protocol4.bin",
                           "protocol2.pdparams", "protocol4.pdparams"})
    seeds.push_back(read_file(fixture("model_files") / name));
  return seeds;
}

Seeds jinja_seeds() {
  Seeds seeds{byte_encoder().chat_template().source()};
  for (const Json& row : stored_rows("text/snippets.jsonl")) seeds.push_back(row["source"]);
  return seeds;
}

// Finding the replies renders the template in several ways, and compares the texts.
void fuzz_jinja(std::string_view input) {
  static const Json kMessages = Json::parse(R"([{"role": "user", "content": "é?"},
      {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]},
      {"role": "tool", "content": "2"}, {"role": "assistant", "content": "<think>a</think> Two."}])");
  static const Json kTools = Json::parse(R"([{"type": "function", "function": {"name": "f"}}])");
  const ChatTemplate chat_template = ChatTemplate::from_source(std::string(input), "t", "absent");
  require(find_invalid_utf8(chat_template.render(kMessages, kTools, true)) == std::string::npos,
          "a rendering is UTF-8");
  try {
    for (const Example& example : ChatEncoder(byte_encoder().tokenizer(), chat_template, "absent")
                                      .encode(kMessages, kTools)
                                      .examples)
      require(example.ids.size() == example.labels.size(), "each token has a label");
  } catch (const InputError&) {
    return;  // Most templates that render are no chat templates.
  }
}

Seeds tokenizer_seeds() {
  Seeds seeds;
  for (const Json& row : stored_rows("text/pipelines.jsonl")) {
    Json spec = read_json_object(fixture("text") / (row["base"].get<std::string>() + ".json"));
    spec.merge_patch(row["patch"]);
    seeds.push_back(spec.dump());
  }
  return seeds;
}

void check_encoding(const Tokenizer& tokenizer, std::string_view text) {
  const Encoding encoding = tokenizer.encode(text, AddSpecial::yes);
  require(encoding.ids.size() == encoding.offsets.size(), "each token has an offset");
  for (const ByteRange range : encoding.offsets)
    require(range.begin <= range.end && range.end <= text.size(), "an offset lies in the text");
  require(std::ranges::is_sorted(encoding.offsets, {}, &ByteRange::begin), "offsets rise");
  require(find_invalid_utf8(tokenizer.decode(encoding.ids, false)) == std::string::npos,
          "decoded text is UTF-8");
}

void fuzz_tokenizer(std::string_view input) {
  const Tokenizer tokenizer = Tokenizer::load(scratch("tokenizer.json", input).parent_path());
  for (const char* text : {"", " I'll pay  12345,\r\n\te\u0301 ﬁ 世界😀 <s>x</s> <|im_end|> "})
    check_encoding(tokenizer, text);
}

Seeds piece_seeds() {
  return {read_file(fixture("model_files/tokenizers/bpe.model")),
          read_file(fixture("model_files/tokenizers/unigram.model"))};
}

void fuzz_pieces(std::string_view input) {
  const fs::path folder = scratch("tokenizer.model", input).parent_path();
  fs::remove(folder / "tokenizer.json");
  check_encoding(Tokenizer::load(folder), " The <s>ﬁle <tool> 世界 ");
}

Seeds text_seeds() {
  return read_json_object(fixture("text/inputs.json"))["texts"];
}

void fuzz_text(std::string_view input) {
  static const std::vector<Tokenizer> kTokenizers = [] {
    std::vector<Tokenizer> all;
    for (const std::string& seed : tokenizer_seeds())
      all.push_back(Tokenizer::load(scratch("tokenizer.json", seed).parent_path()));
    return all;
  }();
  for (const Tokenizer& tokenizer : kTokenizers) check_encoding(tokenizer, input);
  const Tokenizer& bytes = byte_encoder().tokenizer();
  require(bytes.decode(bytes.encode(input, AddSpecial::no).ids, false) == input, "bytes come back");
}

// Whatever is loaded can be packed and read, and each example then has something to teach.
void check_corpus(const std::shared_ptr<const Corpus>& corpus, const RowOptions& options) {
  for (const Packing packing :
       {Packing::bins, options.kind == RowKind::documents ? Packing::stream : Packing::none}) {
    const Dataset data = arrange(corpus, {.row_tokens = options.max_seq_len,
                                          .cuts_documents = options.kind == RowKind::documents,
                                          .packing = packing})
                             .kept;
    std::vector<int64_t> rows(data.size());
    std::iota(rows.begin(), rows.end(), 0);
    for (const Example& example : data.examples_of(rows)) {
      const std::array sides = example.is_pair() ? rows_of(example) : std::array{example, example};
      for (const Example& side : sides) {
        require(trained_tokens(side) > 0, "an example has a label");
        require(side.ids.size() <= options.max_seq_len, "an example fits");
        require(std::ranges::all_of(side.ids,
                                    [&](int32_t id) { return id >= 0 && id < options.vocab_size; }),
                "ids are in the vocabulary");
      }
    }
  }
}

void check_rows(std::string_view name, Reader reader, std::string_view input) {
  require(read_in_chunks(reader, input, 1 + input.size() % 7) ==
              read_in_chunks(reader, input, input.size()),
          "rows do not depend on chunks");
  const fs::path file = scratch(name, input);
  int refusals = 0;
  for (int stage = 0; stage < 3; ++stage) {
    const RowOptions options{.max_seq_len = 40,
                             .truncation = static_cast<Truncation>(input.size() % 4),
                             .vocab_size = 258,
                             .kind = static_cast<RowKind>(stage),
                             .max_prompt_len = 30};
    try {
      check_corpus(load_corpus({{file}}, options, byte_encoder), options);
    } catch (const InputError&) {
      if (++refusals == 3) throw;
    }
  }
}

Seeds csv_seeds() {
  return {"src,tgt,label\na,\"b,\"\"c\"\"\n\",1\né,d,1\n",
          "\uFEFFtitle\r\nsrc; tgt; text\r\n\"[\"\"a\"\"]\"; \"[\"\"b\"\"]\"; words\r\n",
          "src\tprompt\tchosen\trejected\n\t\"Q\" is\tA\tB\n",
          "input_ids|labels|src\n[1, 2]|[-100, 2]|\n",
          std::string("\xff\xfet\0e\0x\0t\0\n\0\x3d\xd8\0\xde", 16)};
}

Seeds json_seeds() {
  return {
      R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "Q"}]}, {"role": "assistant", "content": "A", "weight": 1,
             "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}], "tools": "[{\"name\": \"f\"}]", "label": [1]})",
      R"([{"instruction": "Q", "output": "A", "history": [["a", "b"]], "system": ""}, {"src": ["s", "Q"], "tgt": ["", "A"], "is_system": 1}])",
      R"({"input_ids": [1, 2, 0], "labels": [-100, 2, 0], "attention_mask": [1, 1, 0]})",
      R"({"src": ["Q"], "tgt": [], "response": ["A", ["B", "C", "D"]], "sort": [1, 0]} {"prompt": "a", "chosen": "b", "rejected": "c"})",
      R"({"conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value": "A"}, "rejected": "B"})",
      R"({"prompt_ids": [1], "chosen_ids": [2], "rejected_ids": [3, 4]})",
      R"({"text": "a \u00e9"} {"text": ["b"]})"};
}

// The input is a workbook's XML parts with this between them, so that mutations pass the checksums.
constexpr std::string_view kBetweenParts = "<next>";

Seeds workbook_seeds() {
  return {
      R"(<workbook><workbookPr date1904="0"/><sheets><sheet name="a" r:id="1"/></sheets></workbook><next>)"
      R"(<Relationships><Relationship Id="1" Type="/worksheet" Target="2"/>)"
      R"(<Relationship Id="2" Type="/sharedStrings" Target="3"/><Relationship Id="3" Type="/styles" Target="/xl/4"/></Relationships><next>)"
      R"(<worksheet><sheetData><row r="2"><c r="A2" t="s"><v>0</v></c><c t="inlineStr"><is><t>tgt</t></is></c></row>)"
      R"(<row><c t="s"><v>1</v></c><c r="B3" s="0"><f>A1</f><v>45000.5</v></c><c t="b"><v>1</v></c></row></sheetData></worksheet><next>)"
      R"(<sst><si><t>src</t></si><si><r><t>a_x000D_</t></r><r><t>é</t></r></si></sst><next>)"
      R"(<styleSheet><numFmts><numFmt numFmtId="164" formatCode="[Red]yyyy\-mm"/></numFmts><cellXfs><xf numFmtId="164"/></cellXfs></styleSheet>)"};
}

void fuzz_workbook(std::string_view input) {
  const fs::path file = scratch("a.xlsx", "");
  zip_t* archive = zip_open(file.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const char* name :
       {"xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/2", "xl/3", "xl/4"}) {
    const std::string_view part = input.substr(0, input.find(kBetweenParts));
    input.remove_prefix(std::min(input.size(), part.size() + kBetweenParts.size()));
    zip_file_add(archive, name, zip_source_buffer(archive, part.data(), part.size(), 0), 0);
  }
  zip_close(archive);
  const RowOptions options{.max_seq_len = 400, .vocab_size = 258};
  check_corpus(load_corpus({{file}}, options, byte_encoder), options);
}

// The input is the .idx file, the .bin file and perhaps the .lsm file, with this between them.
constexpr std::string_view kBetweenFiles = "<next>";

Seeds index_seeds() {
  const TempDir folder;
  const fs::path rows = folder.write(
      "a.jsonl",
      R"({"input_ids": [1, 2, 3, 4, 5, 6], "labels": [1, -100, 3, 4, 5, 6]} {"input_ids": [7, 8]})");
  const std::string prefix = folder.path() / "a";
  write_token_file(prefix, *load_corpus({{rows}}, {.kind = RowKind::documents}, byte_encoder));
  const std::string pair =
      read_file(prefix + ".idx").append(kBetweenFiles) + read_file(prefix + ".bin");
  return {pair, std::string(pair).append(kBetweenFiles) + read_file(prefix + ".lsm")};
}

void fuzz_index(std::string_view input) {
  const auto take = [&] {
    const std::string_view file = input.substr(0, input.find(kBetweenFiles));
    input.remove_prefix(std::min(input.size(), file.size() + kBetweenFiles.size()));
    return file;
  };
  const fs::path index = scratch("a.idx", take());
  scratch("a.bin", take());
  if (const fs::path mask = scratch("a.lsm", input); input.empty()) fs::remove(mask);
  const RowOptions options{.max_seq_len = 4, .vocab_size = 1000, .kind = RowKind::documents};
  check_corpus(load_corpus({{index}}, options, byte_encoder), options);
}

// The input lacks its checksum, or nothing behind that would be reached.
Seeds cache_seeds() {
  Seeds seeds;
  for (const char* name : {"formats/version1.tokens", "formats/version2.tokens"}) {
    std::string& file = seeds.emplace_back(read_file(fixture(name)));
    file.resize(file.size() - sizeof(uint64_t));
  }
  return seeds;
}

void fuzz_cache(std::string_view input) {
  const std::string file =
      std::string(input).append(stored_bytes(XXH3_64bits(input.data(), input.size())));
  const auto store = open_prepared({nullptr, file});
  for (int64_t i = 0; i < store->size(); ++i) {
    const Example example = store->read(i, store->span(i));
    require(store->teaches(i, store->span(i)) == (trained_tokens(example) > 0), "labels are found");
    if (example.is_pair()) rows_of(example);
  }
}

Seeds literal_seeds() {
  return {R"([{'role': 'user', 'content': "it's \x07\u00e9\U0001F600\n", 'n': (1., None, nan,)}])",
          R"([{'a': array([True, -1e3], dtype=object)} {'a': 'b'}])",
          R"({"a": 1.50, "b": "\\", "m": [{"content": 1e3, "c": [2.0, null]}]})"};
}

void fuzz_literal(std::string_view input) {
  const std::optional<std::string> exact = with_exact_values(input);
  const std::optional<std::string> json = python_as_json(input);
  if (!Json::accept(input)) return void(parse_json(json.value_or(""), "a"));
  require(!exact || Json::accept(*exact), "valid JSON stays valid");
  if (json)
    require(parse_json(*json, "a") == parse_json(input, "b"), "JSON means the same as Python");
}

Seeds image_seeds() {
  Seeds seeds;
  for (const char* name :
       {"turned_6.jpg", "progressive.jpg", "turned.png", "palette_alpha.png", "turned.webp"})
    seeds.push_back(read_file(fixture("images") / name));
  return seeds;
}

void fuzz_image(std::string_view input) {
  const ImageSize size = image_size(input, "image");
  if (size.area() > 1 << 20) return;  // It would only be slow.
  require(decode_image(input, "image").size == size, "an image has the size in its header");
}

Seeds sound_seeds() {
  Seeds seeds;
  for (const char* name : {"stereo.wav", "stereo.flac", "stereo.mp3", "stereo.ogg"})
    seeds.push_back(read_file(fixture("sounds") / name));
  return seeds;
}

void fuzz_sound(std::string_view input) {
  const Sound sound = decode_sound(input, "sound");
  if (sound.samples.size() > 1 << 20) return;  // It would only be slow.
  require(!resample(sound, 16000, "sound").samples.empty(), "a sound has samples at any rate");
}

}  // namespace

bool FuzzTarget::accepts(std::string_view input) const {
  try {
    run(input);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::span<const FuzzTarget> fuzz_targets() {
  static constexpr auto kTargets = std::to_array<FuzzTarget>({
      {"safetensors", safetensors_seeds,
       [](std::string_view input) { check_weights("a.safetensors", input); }},
      {"gguf", gguf_seeds, fuzz_gguf},
      {"jinja", jinja_seeds, fuzz_jinja},
      {"pattern", pattern_seeds, fuzz_pattern},
      {"schema", schema_seeds, fuzz_schema},
      {"reply", reply_seeds, fuzz_reply},
      {"responses", responses_seeds, fuzz_responses},
      {"tokenizer", tokenizer_seeds, fuzz_tokenizer},
      {"text", text_seeds, fuzz_text},
      {"csv", csv_seeds, [](std::string_view input) { check_rows("a.csv", Reader::table, input); }},
      {"json", json_seeds,
       [](std::string_view input) { check_rows("a.json", Reader::json, input); }},
      {"xlsx", workbook_seeds, fuzz_workbook},
      {"literal", literal_seeds, fuzz_literal},
      {"idx", index_seeds, fuzz_index},
      {"cache", cache_seeds, fuzz_cache},
      {"image", image_seeds, fuzz_image},
      {"sound", sound_seeds, fuzz_sound},
      {"pickle", pickle_seeds, [](std::string_view input) { check_weights("a.bin", input); }},
      {"sentencepiece", piece_seeds, fuzz_pieces},
  });
  return kTargets;
}

}  // namespace proa
