#include "models/gguf/weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>

#include "core/error.h"
#include "core/threads.h"
#include "io/gguf/folder.h"
#include "io/gguf/layouts.h"
#include "models/families/registry.h"
#include "models/gguf/packed.h"
#include "models/gguf/places.h"

namespace proa {
namespace {

using Places = std::span<const GgufPlace>;

// A file that lies only in memory, and that lasts as long as anything maps it.
std::shared_ptr<const WatchedFile> file_in_memory(int64_t size,
                                                  const std::function<void(char*)>& fill) {
  const int descriptor = memfd_create("gguf", MFD_CLOEXEC);
  const std::shared_ptr<void> closer(nullptr, [=](void*) { close(descriptor); });
  void* data = descriptor < 0 || ftruncate(descriptor, size) != 0
                   ? MAP_FAILED
                   : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  {
    const std::shared_ptr<void> mapping(data, [=](void* start) { munmap(start, size); });
    fill(static_cast<char*>(data));
  }
  return std::make_shared<const WatchedFile>(fmt::format("/proc/self/fd/{}", descriptor));
}

// Places take memory for each row, so the metadata's sizes are bounded first.
std::vector<GgufPlace> checked_places(const GgufFile& file, const Network& network) {
  double stored = 0;
  for (const auto& [name, tensor] : file.tensors) stored += element_count(tensor.shape);
  for (const Parameter& parameter : network.parameters) {
    if (std::ranges::max(parameter.shape) <= stored) continue;
    throw InputError("{}: the metadata gives {} the shape {}, which the file cannot hold",
                     file.path, parameter.name, to_string(parameter.shape));
  }
  GgufArchitecture architecture = architecture_of(file);
  architecture.joins_experts = std::ranges::any_of(file.tensors, [](const auto& tensor) {
    return tensor.first.ends_with(".ffn_gate_up_exps.weight");
  });
  return gguf_places(network, architecture);
}

// Some files have two layers that read the same input as one tensor. This cuts those apart.
GgufFile with_layers_apart(GgufFile file, std::span<const GgufPlace> places) {
  static const std::map<std::string, std::array<std::string, 2>> kJoined{
      {"attn_qkv", {"attn_qkv_gate", "attn_gate"}}, {"ssm_beta", {"ssm_beta_alpha", "ssm_alpha"}}};
  for (const GgufPlace& place : places) {
    if (!kJoined.contains(place.module)) continue;
    const auto& [both, other] = kJoined.at(place.module);
    const std::string layer = place.name.substr(0, place.name.find(place.module));
    const auto found = file.tensors.find(layer + both + ".weight");
    if (found == file.tensors.end() || file.tensors.contains(place.name)) continue;
    GgufTensor first = found->second, second = first;
    if (first.shape.size() != 2 || first.shape[0] <= place.outputs) continue;
    first.shape[0] = place.outputs;
    second.shape[0] -= place.outputs;
    first.bytes = first.bytes.substr(0, first.format().bytes_for(element_count(first.shape)));
    second.bytes.remove_prefix(first.bytes.size());
    file.tensors.erase(found);
    file.tensors[place.name] = first;
    file.tensors[layer + other + ".weight"] = second;
  }
  return file;
}

class Unpacker {
 public:
  Unpacker(const GgufFile& file, const ModelSpec& spec)
      : network_(spec),
        places_(checked_places(file, network_)),
        file_(with_layers_apart(file, places_)) {
    check_tensors();
    for (const Places places : by_parameter(places_)) plan(places);
  }

  int64_t size() const { return size_; }

  void fill(char* memory) const {
    for (const auto& job : jobs_) job(memory);
    for (const auto& [name, tensor] : file_.tensors) tensor.file->release(tensor.bytes);
    WatchedFile::require_unchanged();
  }

  TensorMap tensors(const std::shared_ptr<const WatchedFile>& memory) const {
    TensorMap all = in_file_;
    for (const auto& [name, type, offset] : slots_)
      all[name] = {type, memory->bytes().substr(offset, type.bytes()), memory, file_.path};
    return all;
  }

 private:
  struct Slot {
    std::string name;
    TensorType type;
    int64_t offset;
  };

  const GgufTensor& at(const GgufPlace& place) const { return file_.tensors.at(place.name); }

  // The layers after the last are MTP heads. One that takes earlier keys may still have its own.
  bool is_spare(const std::string& name) const {
    if (!name.starts_with("blk.")) return false;
    const std::vector<LayerSpec>& layers = network_.spec().layers;
    const size_t layer = std::strtoull(&name[4], nullptr, 10);
    if (layer >= layers.size()) return true;
    const auto* attention = std::get_if<AttentionSpec>(&layers[layer].mixer);
    return attention != nullptr && attention->keys_and_values == Sharing::takes;
  }

  void check_tensors() const {
    const auto squeezed = [](Shape shape) {
      std::erase(shape, 1);
      return shape;
    };
    std::set<std::string_view> placed;
    for (const GgufPlace& place : places_) {
      if (!file_.tensors.contains(place.name))
        throw InputError("{}: tensor {} is missing", file_.path, place.name);
      const Shape& shape = at(place).shape;
      if (squeezed(shape) != squeezed(place.shape) || shape.back() != place.shape.back()) {
        throw InputError("{}: tensor {} has the shape {}, but the metadata gives {}", file_.path,
                         place.name, to_string(shape), to_string(place.shape));
      }
      placed.insert(place.name);
    }
    for (const auto& [name, tensor] : file_.tensors) {
      if (!placed.contains(name) && !name.starts_with("rope_") && !is_spare(name))
        throw InputError("{}: Proa has no place for tensor {} in this model", file_.path, name);
    }
  }

  int64_t allocate(const TensorType& type) {
    return std::exchange(size_, round_up(size_ + type.bytes(), kCacheLine));
  }

  int64_t reserve(std::string name, TensorType type) {
    const int64_t offset = allocate(type);
    slots_.push_back({std::move(name), std::move(type), offset});
    return offset;
  }

  void plan(Places places) {
    const GgufPlace& first = places[0];
    const Parameter& parameter = *first.parameter;
    const StorageSpec& storage = network_.spec().storage;
    const auto are = [&](GgufType type) {
      return std::ranges::all_of(places, [&](const GgufPlace& place) {
        return place.copies_rows() && at(place).type == type;
      });
    };
    const bool is_layer = first.layer != nullptr && first.layer->kind != Linear::Kind::router &&
                          first.name.starts_with("blk.") && first.shape.size() > 1;
    if (is_layer && parameter.in_by_out && storage.experts == QuantFormat::fp4 &&
        are(GgufType::mxfp4))
      return plan_mxfp4(places);
    const GgufTensor& tensor = at(first);
    if (is_layer && !parameter.in_by_out && tensor.format().run > 0 && are(tensor.type) &&
        (places.size() == 1 || first.is_stack))
      return plan_blocks(places);
    if (!parameter.in_by_out && (are(GgufType::f16) || are(GgufType::bf16)))
      return plan_copy(places, are(GgufType::f16) ? DType::f16 : DType::bf16);
    const int64_t offset = reserve(parameter.name, {DType::f32, parameter.shape});
    jobs_.emplace_back([=, this](char* memory) {
      read_gguf_parameter(file_, places, reinterpret_cast<float*>(memory + offset));
    });
  }

  // Adds a job that gives `move` each row's bytes in the file, and its number in the parameter.
  using RowMover =
      std::function<void(const BlockFormat&, const char* bytes, int64_t row, char* memory)>;
  void plan_rows(Places places, const RowMover& move) {
    for (const GgufPlace& place : places) {
      jobs_.emplace_back([&place, &tensor = at(place), move](char* memory) {
        const BlockFormat& format = tensor.format();
        const auto count = std::ssize(place.rows);
        parallel_ranges(place.experts * count, 64, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            move(format, &tensor.bytes[i * format.bytes_for(place.inputs)],
                 i / count * place.outputs + place.rows[i % count], memory);
          }
        });
        tensor.file->release(tensor.bytes);
      });
    }
  }

  void plan_copy(Places places, DType dtype) {
    const int64_t offset = reserve(places[0].parameter->name, {dtype, places[0].parameter->shape});
    const int64_t size = places[0].inputs * size_of(dtype);
    plan_rows(places, [=](const BlockFormat&, const char* bytes, int64_t row, char* memory) {
      std::memcpy(memory + offset + row * size, bytes, size);
    });
  }

  // As gpt-oss's checkpoints have it, with the codes of neighbours in one byte.
  void plan_mxfp4(Places places) {
    using blocks::Mxfp4;
    const GgufPlace& first = places[0];
    const int64_t count = first.inputs / Mxfp4::kElements;
    const std::string& name = first.parameter->name;
    const int64_t codes =
        reserve(name + "_blocks", {DType::u8, {first.experts, first.outputs, count, 16}});
    const int64_t scales =
        reserve(name + "_scales", {DType::u8, {first.experts, first.outputs, count}});
    plan_rows(places, [=](const BlockFormat&, const char* bytes, int64_t row, char* memory) {
      const auto* block = reinterpret_cast<const uint8_t*>(bytes);
      for (int64_t i = row * count; i < (row + 1) * count; ++i, block += Mxfp4::kBytes) {
        memory[scales + i] = static_cast<char>(block[0]);
        for (int pair = 0; pair < 16; ++pair) {
          memory[codes + 16 * i + pair] = static_cast<char>(
              Mxfp4::Codes::get(block, 2 * pair) | Mxfp4::Codes::get(block, 2 * pair + 1) << 4);
        }
      }
    });
  }

  // Each of an expert's projections is a weight of its own. The file has them together or apart.
  void plan_blocks(Places places) {
    const Parameter& parameter = *places[0].parameter;
    const std::string module = parameter.name.substr(0, parameter.name.rfind('.'));
    int bits = 4;
    for (const GgufPlace& place : places) bits = std::max(bits, repacked_bits(at(place)));
    const int64_t parts = std::max<int64_t>(std::ssize(parameter.parts), 1);
    const int64_t together = parts / std::ssize(places);
    for (int64_t part = 0; part < parts; ++part) {
      const GgufPlace& place = places[part / together];
      const GgufTensor& tensor = at(place);
      const TensorType type{DType::u8,
                            {place.outputs / parts, tensor.format().bytes_for(place.inputs)}};
      std::vector<int32_t> layout{static_cast<int32_t>(tensor.type), bits};
      for (int64_t i = 0; i < type.shape[0]; ++i) layout.push_back(place.rows[i] % type.shape[0]);
      std::string name = parameter.name;
      const TensorType layout_type{DType::i32, {std::ssize(layout)}};
      const int64_t offset = allocate(layout_type);
      jobs_.emplace_back(
          [=](char* memory) { std::memcpy(memory + offset, layout.data(), layout_type.bytes()); });
      for (int64_t expert = 0; expert < place.experts; ++expert) {
        if (place.is_stack)
          name = fmt::format("{}.{}.{}.weight", module, expert, parameter.parts[part]);
        const int64_t matrix = expert * together + part % together;
        in_file_[name] = {type, tensor.bytes.substr(matrix * type.bytes(), type.bytes()),
                          tensor.file, file_.path};
        slots_.push_back({name + std::string(kGgufLayoutEnding), layout_type, offset});
      }
    }
  }

  const Network network_;
  const std::vector<GgufPlace> places_;
  const GgufFile file_;
  TensorMap in_file_;
  std::vector<Slot> slots_;
  std::vector<std::function<void(char* memory)>> jobs_;
  int64_t size_ = 0;
};

}  // namespace

TensorMap weights_from_gguf(const fs::path& folder) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<const WatchedFile>> unpacked;
  const GgufFile file = read_gguf(fs::read_symlink(folder / kGgufLink));
  const Unpacker unpacker(file, describe(Config::read(folder / "config.json")));
  const std::scoped_lock lock(mutex);
  std::erase_if(unpacked, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const WatchedFile>& known = unpacked[file.tensors.begin()->second.file->stamp];
  std::shared_ptr<const WatchedFile> memory = known.lock();
  if (!memory)
    known = memory = file_in_memory(unpacker.size(), [&](char* data) { unpacker.fill(data); });
  return unpacker.tensors(memory);
}

}  // namespace proa
