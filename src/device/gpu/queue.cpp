#include "device/gpu/queue.h"

#include <array>
#include <bit>
#include <cstring>

#include "core/host.h"
#include "device/cache.h"

namespace proa::gpu {
namespace {

constexpr int64_t kStagingBytes = 16 << 20;

constexpr Shader kClear{R"(
  TAKE_RUN(at);
  STORE(to, at, 0);
)"};

struct ParameterOf {
  using enum Parameter::Kind;

  Parameter operator()(const View& view) const { return {address, view.address}; }
  Parameter operator()(int64_t number) const {
    return {eight_bytes, static_cast<uint64_t>(number)};
  }
  Parameter operator()(float number) const { return {four_bytes, std::bit_cast<uint32_t>(number)}; }
  Parameter operator()(double number) const {
    return {eight_bytes, std::bit_cast<uint64_t>(number)};
  }
  Parameter operator()(Fixed /*number*/) const { return {}; }
};

}  // namespace

std::shared_ptr<std::byte> Queue::allocate(int64_t size) {
  size = round_up(size + 1, kCacheLine);
  const Address address = driver_->allocate(size);
  std::shared_ptr<std::byte> memory(
      std::bit_cast<std::byte*>(address),
      [this](const std::byte* pointer) { driver_->release(address_of(pointer)); });
  forget(address, size);
  clear(address, size);
  return memory;
}

void Queue::clear(Address address, int64_t size) {
  const std::array<Binding, 3> bindings{
      {{"to", View{DType::i32, address}}, {"count", size / 4}, {"RUN", Fixed{4}}}};
  launch(kClear, ceil_div(size, 16 * kGroupSize), bindings);
}

void Queue::upload(std::byte* to, const std::byte* from, int64_t size) {
  forget(address_of(to), size);
  if (staging_ == nullptr) staging_ = driver_->allocate_pinned(kStagingBytes);
  for (int64_t done = 0; done < size;) {
    if (staged_ == kStagingBytes) {
      driver_->wait();
      staged_ = 0;
    }
    const int64_t piece = std::min(size - done, kStagingBytes - staged_);
    std::memcpy(staging_ + staged_, from + done, piece);
    driver_->queue_upload(address_of(to) + done, staging_ + staged_, piece);
    staged_ += round_up(piece, kCacheLine);
    done += piece;
  }
}

void Queue::download(std::byte* to, const std::byte* from, int64_t size) {
  if (size == 0) return;
  driver_->download(to, address_of(from), size);
  staged_ = 0;  // The queue has run dry.
  if (fault_) raise_fault();
}

std::span<const int32_t> Queue::read_indices(Address address, int64_t count) {
  const auto found = known_.find(address);
  if (found != known_.end() && found->second.size() == count) return found->second;
  std::vector<int32_t> indices(count);
  download(reinterpret_cast<std::byte*>(indices.data()), std::bit_cast<std::byte*>(address),
           count * size_of(DType::i32));
  return known_[address] = std::move(indices);
}

void Queue::forget(Address address, int64_t size) {
  std::erase_if(known_, [&](const auto& entry) {
    const auto& [first, indices] = entry;
    return first < address + size && address < first + indices.size() * sizeof(int32_t);
  });
}

View Queue::fault() {
  if (!fault_) fault_ = allocate(3 * sizeof(int64_t));
  return {DType::i64, address_of(fault_.get())};
}

void Queue::raise_fault() {
  std::array<int64_t, 3> words{};
  driver_->download(reinterpret_cast<std::byte*>(words.data()), fault().address, sizeof words);
  const auto [kind, value, bound] = words;
  if (kind == 0) return;
  clear(fault().address, kCacheLine);
  switch (static_cast<Fault>(kind)) {
    case Fault::log_prob:
      throw InputError("log_prob: target {} is outside the {} classes", value, bound);
    case Fault::group_rows:
      throw InputError("group_rows: key {} is outside the {} groups", value, bound);
    case Fault::reach:
      throw InputError("attention: key {} is seen from beyond the reach of {}", value, bound);
    default:
      constexpr std::array kOps{"", "gather", "scatter", "scatter_add"};
      throw IndexError("{}: index {} is outside the {} rows", kOps.at(kind), value, bound);
  }
}

void Queue::launch(const Shader& shader, int64_t groups, std::span<const Binding> bindings) {
  if (groups == 0) return;
  uint64_t key = shader.id;
  parameters_.clear();
  for (const auto& [name, value] : bindings) {
    const auto* view = std::get_if<View>(&value);
    const auto* fixed = std::get_if<Fixed>(&value);
    const int64_t variant = view ? static_cast<int64_t>(view->dtype) : fixed ? fixed->value : 0;
    key = random_bits(key + value.index(), variant);
    if (fixed == nullptr) parameters_.push_back(std::visit(ParameterOf(), value));
  }
  void*& kernel = kernels_[key];
  if (kernel == nullptr) kernel = build(shader, bindings);
  driver_->queue_launch(kernel, groups, parameters_);
}

void* Queue::build(const Shader& shader, std::span<const Binding> bindings) {
  const std::string source = std::string(driver_->prelude()) + source_of(shader, bindings);
  if (const auto folder = environment("PROA_DUMP")) {
    fs::create_directories(*folder);
    write_file(fs::path(*folder) / fmt::format("kernel-{:03}.c", kernels_.size()), source);
  }
  const Hardware& hardware = driver_->hardware();
  const std::string key = hardware.description + hardware.software + source;
  std::optional<std::string> binary = read_cached("kernels", key);
  if (!binary) write_cached("kernels", key, binary.emplace(driver_->compile(source)));
  return driver_->load(*binary);
}

}  // namespace proa::gpu
