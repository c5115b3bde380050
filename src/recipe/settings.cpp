#include "recipe/settings.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/files.h"
#include "core/strings.h"

namespace proa {
namespace {

// Other trainers' keys that hold further keys.
constexpr auto kSections =
    std::to_array<std::string_view>({"lr_scheduler_kwargs", "lr_scheduler_config", "optim_config",
                                     "peft_config", "quant_config", "dist_config"});

void set_items(Setting& setting, std::vector<std::string> items) {
  setting.text.clear();
  for (const std::string& item : items) setting.text += (setting.text.empty() ? "" : ",") + item;
  setting.items = std::move(items);
}

// Aliases can make a small file's mappings endless, so only two levels and so many values are read.
void add_members(const YAML::Node& mapping, Setting& setting) {
  size_t left = 200;
  const auto text_of = [](const YAML::Node& value) { return value.Scalar().substr(0, 1024); };
  for (const auto& outer : mapping) {
    if (left == 0) return;
    --left;
    if (!outer.second.IsMap()) setting.members[text_of(outer.first)] = text_of(outer.second);
    if (!outer.second.IsMap()) continue;
    for (auto inner = outer.second.begin(); inner != outer.second.end() && left > 0;
         ++inner, --left)
      setting.members[text_of(outer.first) + "." + text_of(inner->first)] = text_of(inner->second);
  }
}

Setting from_yaml(const YAML::Node& key, const YAML::Node& value, const std::string& file) {
  Setting setting{.place = fmt::format("{}:{}", file, key.Mark().line + 1), .key = key.Scalar()};
  if (!key.IsScalar()) throw InputError("{}: expected `key: value`", setting.place);
  setting.nested = value.IsMap() && value.size() > 0;
  if (value.IsSequence()) {
    std::vector<std::string> items;
    for (const YAML::Node& item : value) {
      setting.nested |= !item.IsScalar();
      items.push_back(item.Scalar());
    }
    set_items(setting, std::move(items));
  } else if (const bool quoted = value.Tag() == "!"; quoted || !spells_null(value.Scalar())) {
    setting.text = trim(value.Scalar());
  }
  return setting;
}

// Adds a setting, or the members of a section. Those are a mapping, or one written as JSON text.
void add_setting(Setting setting, const YAML::Node& value, std::vector<Setting>& settings) {
  if (!is_section(setting.key)) return settings.push_back(std::move(setting));
  if (setting.text.empty() && !setting.nested) {
    if (!setting.overrides) return;
    std::erase_if(settings,
                  [&](const Setting& old) { return old.key.starts_with(setting.key + "."); });
    return;
  }
  try {
    const YAML::Node members = value.IsMap() ? value : YAML::Load(setting.text);
    if (!members.IsMap()) throw YAML::Exception(members.Mark(), "it is no mapping");
    for (const auto& member : members) {
      Setting& added = settings.emplace_back(from_yaml(member.first, member.second, setting.place));
      added.key = setting.key + "." + added.key;
      added.place = setting.place;
      added.overrides = setting.overrides;
    }
  } catch (const YAML::Exception& error) {
    throw InputError("{}: {}: {}; write it as {{\"key\": value}}", setting.place, setting.key,
                     error.msg);
  }
}

// To yaml-cpp a lone CR ends no line, so one comment could swallow the file; and the no-break
// space of text copied from a web page is no space.
std::string with_plain_white_space(std::string text) {
  if (text.find('\0') != std::string::npos) return text;  // UTF-16, which yaml-cpp decodes.
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] != '\n') text[at] = '\n';
    if (text[at] == '\xc2' && text[at + 1] == '\xa0') text.replace(at, 2, " ");
  }
  return text;
}

std::vector<YAML::Node> load_documents(const std::string& file) {
  std::error_code not_regular;  // A pipe has no size, and is welcome.
  if (fs::file_size(file, not_regular) > kMaxRecipeBytes && !not_regular) {
    throw InputError("{}: over the limit of {} for a recipe; data goes in train_dataset_path", file,
                     format_bytes(kMaxRecipeBytes));
  }
  try {
    return YAML::LoadAll(with_plain_white_space(read_file(file)));
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: invalid YAML: {}; write one unindented `key: value` a line", file,
                     error.mark.line + 1, error.msg);
  }
}

std::vector<Setting> from_file(const std::string& file) {
  constexpr int kMostMappings = 500;
  int mappings = 0;
  std::vector<Setting> settings;
  for (const YAML::Node& document : load_documents(file)) {
    if (document.IsNull()) continue;
    if (!document.IsMap()) {
      throw InputError("{}:{}: expected `key: value`, with a space after the colon", file,
                       document.Mark().line + 1);
    }
    for (const auto& entry : document) {
      Setting setting = from_yaml(entry.first, entry.second, file);
      if (entry.second.IsMap() && mappings++ < kMostMappings) add_members(entry.second, setting);
      add_setting(std::move(setting), entry.second, settings);
    }
  }
  return settings;
}

// The value is not read as YAML, in which a path could not hold ": " or " #".
Setting from_argument(const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos) {
    throw InputError("argument \"{}\": expected key=value; only the first can name a recipe file",
                     argument);
  }
  Setting setting{.place = fmt::format("argument \"{}\"", argument),
                  .key = std::string(trim(argument.substr(0, equals))),
                  .overrides = true};
  const std::string_view value = trim(std::string_view(argument).substr(equals + 1));
  if (value.starts_with('[') && value.ends_with(']')) {
    setting.typed = value;
    std::string inside(value.substr(1, value.size() - 2));
    std::erase_if(inside, [](char c) { return c == '"' || c == '\''; });
    set_items(setting, split_list(inside));
  } else if (!spells_null(value)) {
    setting.text = value;
  }
  return setting;
}

}  // namespace

bool spells_null(std::string_view text) {
  return text == "~" || text == "None" || lower_case(text) == "null";
}

bool is_section(std::string_view key) {
  return std::ranges::count(kSections, key) > 0;
}

bool is_section_member(std::string_view key) {
  const size_t dot = key.find('.');
  return dot != std::string_view::npos && is_section(key.substr(0, dot));
}

bool is_yaml_name(std::string_view path) {
  const std::string name = lower_case(path);
  return name.ends_with(".yaml") || name.ends_with(".yml");
}

bool starts_with_file(std::span<const std::string> arguments) {
  std::error_code not_a_file;
  return !arguments.empty() && (arguments.front().find('=') == std::string::npos ||
                                fs::is_regular_file(arguments.front(), not_a_file));
}

std::vector<Setting> read_settings(std::span<const std::string> arguments) {
  std::vector<Setting> settings;
  if (starts_with_file(arguments)) {
    settings = from_file(arguments.front());
    arguments = arguments.subspan(1);
  }
  for (const std::string& argument : arguments) add_setting(from_argument(argument), {}, settings);
  return settings;
}

}  // namespace proa
