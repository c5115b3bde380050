// A file is a run of records, each an Event message of Protocol Buffers between checksums. Four
// fields do not call for that library.
#include "report/tensorboard.h"

#include <bit>
#include <chrono>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace proa {
namespace {

// A field's number times 8, plus how it is written.
enum Field : char {
  wall_time = 1 * 8 + 1,
  event_step = 2 * 8,
  file_version = 3 * 8 + 2,
  summary = 5 * 8 + 2,
  summary_value = 1 * 8 + 2,
  value_tag = 1 * 8 + 2,
  simple_value = 2 * 8 + 5,
};

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string field(Field key, std::string_view encoded) {
  return std::string(1, key).append(encoded);
}

std::string nested(Field key, std::string_view bytes) {
  return field(key, varint(bytes.size())).append(bytes);
}

// CRC-32C, turned and offset as the format asks.
std::string checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78U);
  }
  return bytes_of(std::rotr(~crc, 15) + 0xA282EAD8U);
}

}  // namespace

EventFile::EventFile(fs::path path) : path_(std::move(path)) {
  std::error_code error;  // Opening fails then too.
  fs::create_directories(path_.parent_path(), error);
  file_.open(path_, std::ios::binary);
  write_event(0, nested(file_version, "brain.Event:2"));
}

void EventFile::add(const Json& line) {
  constexpr std::string_view kEval = "eval_";
  std::string values;
  for (const auto& entry : line.items()) {
    const std::string& name = entry.key();
    if (name == "step" || !entry.value().is_number()) continue;
    const std::string tag =
        name.starts_with(kEval) ? "eval/" + name.substr(kEval.size()) : "train/" + name;
    values += nested(summary_value, nested(value_tag, tag) +
                                        field(simple_value, bytes_of(entry.value().get<float>())));
  }
  write_event(line.value("step", int64_t{0}), nested(summary, values));
}

void EventFile::write_event(int64_t step, std::string_view contents) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event =
      (field(wall_time, bytes_of(now.count())) + field(event_step, varint(step))).append(contents);
  const std::string length = bytes_of(uint64_t{event.size()});
  file_ << length << checksum(length) << event << checksum(event) << std::flush;
  if (!file_) throw Error("{}: cannot write the file", path_.string());
}

}  // namespace proa
