// A SentencePiece model as the pipeline that transformers makes of it, which depends on its class.
#include <algorithm>
#include <array>

#include "core/base64.h"
#include "core/strings.h"
#include "text/tokenizer/conversion.h"
#include "text/tokenizer/sentencepiece.h"

namespace proa {
namespace {

using Piece = PieceModel::Piece;

constexpr const char* kPieceSpace = "▁";

// `plain` follows the model file's own settings.
enum class PieceClass { plain, llama, gemma, xlm_roberta };

PieceClass piece_class_of(const fs::path& folder, const Spec& settings) {
  const std::string name = declared_tokenizer_class(folder, settings);
  const std::string type = Spec::read_if_present(folder / "config.json")["model_type"].string("");
  // transformers disregards the class that these families' files name.
  for (const char* start : {"mistral", "mixtral", "ministral", "phi3", "ernie4_5", "paddleocr"}) {
    if (type.starts_with(start)) return PieceClass::plain;
  }
  const auto is = [&](std::string_view class_name, std::string_view model_type) {
    return name.empty() ? type.starts_with(model_type) : name.starts_with(class_name);
  };
  if (name.starts_with("LlamaTokenizer")) return PieceClass::llama;
  if (is("GemmaTokenizer", "gemma")) return PieceClass::gemma;
  if (is("XLMRobertaTokenizer", "xlm-roberta")) return PieceClass::xlm_roberta;
  if (is("TokenizersBackend", "") || name == "PreTrainedTokenizerFast") return PieceClass::plain;
  settings["tokenizer_class"].refuse(
      "LlamaTokenizer, GemmaTokenizer, XLMRobertaTokenizer or TokenizersBackend, unless there is a "
      "tokenizer.json");
}

SortedJson replacing(const char* kind, const char* pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

SortedJson metaspace_stage(const char* prepend_scheme, bool splits) {
  return {{"type", "Metaspace"},
          {"replacement", kPieceSpace},
          {"prepend_scheme", prepend_scheme},
          {"split", splits}};
}

SortedJson charsmap_stage(const PieceModel& model) {
  return {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(model.precompiled_charsmap)}};
}

SortedJson piece_decoder(bool strips_space) {
  SortedJson stages = SortedJson::array(
      {replacing("String", kPieceSpace, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  if (strips_space)
    stages.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return {{"type", "Sequence"}, {"decoders", stages}};
}

// `legacy` puts a space after each special token too, and not only at the start.
const char* prepend_scheme_of(const Spec& settings, bool is_legacy_by_default) {
  const bool is_legacy =
      settings.has("legacy") ? settings["legacy"].flag(false) : is_legacy_by_default;
  return is_legacy ? "always" : "first";
}

// A pattern for the user-defined pieces, the longest first. Empty if there are none.
std::string user_defined_pattern(const PieceModel& model) {
  std::vector<std::string_view> texts;
  for (const Piece& piece : model.pieces) {
    if (piece.type == Piece::Type::user_defined) texts.push_back(piece.text);
  }
  std::ranges::stable_sort(texts, std::greater(), &std::string_view::size);
  std::string pattern;
  for (const std::string_view text : texts) {
    if (!pattern.empty()) pattern += '|';
    for (const char c : text) {
      if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) pattern += '\\';
      pattern += c;
    }
  }
  return pattern;
}

SortedJson unigram_of(const PieceModel& model) {
  SortedJson vocab = SortedJson::array();
  for (const Piece& piece : model.pieces) vocab.push_back({piece.text, piece.score});
  return {{"type", "Unigram"},
          {"unk_id", model.unk_id},
          {"vocab", std::move(vocab)},
          {"byte_fallback", model.byte_fallback}};
}

// SentencePiece merges only normal pieces, by their scores. Llama's and Gemma's classes merge any,
// by their ids.
SortedJson bpe_of(const PieceModel& model, SortedJson vocab, PieceClass kind,
                  const fs::path& file) {
  std::vector<Piece> pieces = model.pieces;
  const bool is_plain = kind == PieceClass::plain;
  if (is_plain) {
    std::erase_if(pieces, [](const Piece& piece) { return piece.type != Piece::Type::normal; });
    std::ranges::stable_sort(pieces, std::greater(), &Piece::score);
  }
  std::vector<std::string> ranked(pieces.size());
  std::ranges::transform(pieces, ranked.begin(), &Piece::text);
  return {{"type", "BPE"},
          {"vocab", std::move(vocab)},
          {"merges", merges_by_rank(ranked, file)},
          {"unk_token", model.pieces[model.unk_id].text},
          {"fuse_unk", true},
          {"byte_fallback", model.byte_fallback || !is_plain},
          {"ignore_merges", is_plain && !user_defined_pattern(model).empty()}};
}

void add_plain_stages(SortedJson& file, const PieceModel& model, const Spec& settings) {
  const std::string scheme = prepend_scheme_of(settings, true);
  SortedJson normalizers = SortedJson::array();
  if (!model.precompiled_charsmap.empty()) normalizers.push_back(charsmap_stage(model));
  if (model.remove_extra_whitespaces) {
    normalizers.push_back(replacing("Regex", R"(\A +| +\z)", ""));
    normalizers.push_back(replacing("Regex", " {2,}", " "));
  }
  normalizers.push_back(replacing("String", " ", kPieceSpace));
  // Metaspace adds no space to a text that starts with one, but SentencePiece does.
  if (model.add_dummy_prefix && scheme == "always")
    normalizers.push_back(replacing("Regex", R"(\A▁)", "▁▁"));
  SortedJson splitters = SortedJson::array();
  if (model.add_dummy_prefix) splitters.push_back(metaspace_stage(scheme.c_str(), false));
  if (const std::string pattern = user_defined_pattern(model); !pattern.empty()) {
    splitters.push_back({{"type", "Split"},
                         {"pattern", {{"Regex", pattern}}},
                         {"behavior", "Isolated"},
                         {"invert", false}});
  }
  file["normalizer"] = {{"type", "Sequence"}, {"normalizers", normalizers}};
  file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", splitters}};
  file["decoder"] = piece_decoder(model.add_dummy_prefix);
}

void add_class_stages(SortedJson& file, const PieceModel& model, const Spec& settings,
                      PieceClass kind) {
  const bool adds_space = settings["add_prefix_space"].flag(true);
  if (kind == PieceClass::llama) {
    file["pre_tokenizer"] =
        metaspace_stage(adds_space ? prepend_scheme_of(settings, false) : "never", false);
    file["decoder"] = piece_decoder(adds_space);
  } else if (kind == PieceClass::gemma) {
    file["normalizer"] = replacing("String", " ", kPieceSpace);
    file["decoder"] = piece_decoder(false);
  } else {
    if (!model.precompiled_charsmap.empty()) file["normalizer"] = charsmap_stage(model);
    file["decoder"] = metaspace_stage(adds_space ? "always" : "never", true);
    file["pre_tokenizer"] = {
        {"type", "Sequence"},
        {"pretokenizers", SortedJson::array({{{"type", "WhitespaceSplit"}}, file["decoder"]})}};
  }
}

// XLM-RoBERTa has fairseq's first four tokens in place of the file's three, and a mask at the end.
void renumber_as_fairseq(PieceModel& model) {
  const auto control = [](const char* text) { return Piece{text, 0, Piece::Type::control}; };
  std::vector<Piece>& pieces = model.pieces;
  pieces.erase(pieces.begin(), pieces.begin() + std::min<size_t>(3, pieces.size()));
  pieces.insert(pieces.begin(),
                {control("<s>"), control("<pad>"), control("</s>"), control("<unk>")});
  pieces.push_back(control("<mask>"));
  model.bos_id = 0;
  model.eos_id = 2;
  model.unk_id = 3;
  model.is_bpe = model.byte_fallback = false;
}

// The settings may give a piece another text, as makers do with the pieces that they reserved.
void rename_pieces(PieceModel& model, const Spec& settings) {
  const Spec declared = settings["added_tokens_decoder"];
  if (declared.is_null()) return;
  for (const auto& [key, token] : declared.members()) {
    const SortedJson id = SortedJson::parse(key, nullptr, /*allow_exceptions=*/false);
    if (id.is_number_unsigned() && id < model.pieces.size())
      model.pieces[id].text = token["content"].string();
  }
}

std::vector<std::string> usual_roles(const PieceModel& model, PieceClass kind) {
  std::vector<std::string> roles =
      split_list(kind == PieceClass::xlm_roberta ? "cls_token=<s>,sep_token=</s>"
                 : kind == PieceClass::gemma     ? "pad_token=<pad>,mask_token=<mask>"
                                                 : "");
  for (const auto& [role, id] : {std::pair{"unk_token=", model.unk_id},
                                 {"bos_token=", model.bos_id},
                                 {"eos_token=", model.eos_id}}) {
    if (id >= 0) roles.push_back(role + model.pieces[id].text);
  }
  return roles;
}

}  // namespace

SortedJson from_sentencepiece(const fs::path& file, const Spec& settings) {
  PieceModel model = read_piece_model(file);
  const PieceClass kind = piece_class_of(file.parent_path(), settings);
  if (kind == PieceClass::xlm_roberta) renumber_as_fairseq(model);
  rename_pieces(model, settings);
  SortedJson vocab = SortedJson::object();
  for (size_t id = 0; id < model.pieces.size(); ++id) vocab[model.pieces[id].text] = id;

  WholeTokens tokens(file.parent_path(), settings, vocab);
  const bool has_bpe_class = kind == PieceClass::llama || kind == PieceClass::gemma;
  for (const Piece& piece : model.pieces) {
    if (piece.type == Piece::Type::control) tokens.include(piece.text, true);
    if (piece.type == Piece::Type::user_defined && has_bpe_class) tokens.include(piece.text, false);
  }
  SortedJson roles = tokens.mark_roles(usual_roles(model, kind));
  SortedJson result{{"version", "1.0"}, {"added_tokens", tokens.in_order_of_ids()}};
  result["model"] = model.is_bpe ? bpe_of(model, vocab, kind, file) : unigram_of(model);
  if (kind == PieceClass::plain) {
    add_plain_stages(result, model, settings);
    // A normalized token would be looked for with a space before it.
    for (SortedJson& token : result["added_tokens"])
      token["normalized"] = token["normalized"] == true && !model.add_dummy_prefix;
  } else {
    add_class_stages(result, model, settings, kind);
  }
  result["post_processor"] = kind != PieceClass::xlm_roberta
                                 ? framing(settings, roles)
                                 : SortedJson{{"type", "RobertaProcessing"},
                                              {"cls", roles["cls_token"]},
                                              {"sep", roles["sep_token"]},
                                              {"trim_offsets", false},
                                              {"add_prefix_space", false}};
  return result;
}

}  // namespace proa
