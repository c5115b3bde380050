#include "generate/runner.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "models/vision/image_tokens.h"

namespace proa {
namespace {

constexpr int64_t kUsualCacheTokens = 65536;
constexpr int64_t kShortestView = 512;  // Tokens. Each size of page table costs a program.
constexpr std::string_view kEnd = "end";

// The fields of a step's one input tensor.
enum Field : uint8_t {
  ids,
  positions,
  state_rows,
  output_rows,
  pages,
  starts,
  counts,
  old_slots,
  new_slots,
  chances,
  window_pages
};

Shape field_sizes(int64_t batch_slots, int64_t length, int64_t table, int64_t outputs,
                  const CacheLayout& layout) {
  const int64_t tokens = batch_slots * length;
  const int64_t results = batch_slots * outputs;
  Shape sizes{tokens,      tokens,      tokens,      results,     batch_slots * table,
              batch_slots, batch_slots, batch_slots, batch_slots, results};
  if (layout.window_pages > 0) sizes.push_back(batch_slots * table);
  return sizes;
}

// Small counts stay as they are, and others grow by less than a quarter.
int64_t rounded_count(int64_t count) {
  return round_up(count,
                  std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(count)) / 4, 1));
}

std::string to_message(const Pass& pass) {
  std::vector<int32_t> words{static_cast<int32_t>(pass.runs), pass.outputs, pass.is_long};
  for (const BatchSlot& slot : pass.batch_slots) {
    words.insert(words.end(), {slot.start, slot.old_state_slot, slot.new_state_slot,
                               slot.first_state, slot.variant});
    for (const std::vector<int32_t>* list : {&slot.ids, &slot.pages, &slot.window_pages}) {
      words.push_back(static_cast<int32_t>(list->size()));
      words.insert(words.end(), list->begin(), list->end());
    }
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int32_t)};
}

Pass from_message(std::string_view message) {
  std::vector<int32_t> words(message.size() / sizeof(int32_t));
  std::memcpy(words.data(), message.data(), message.size());
  Pass pass{{}, static_cast<Pass::Runs>(words[0]), words[1], false, words[2] != 0};
  for (auto next = words.begin() + 3; next != words.end();) {
    BatchSlot& slot =
        pass.batch_slots.emplace_back(BatchSlot{{}, {}, next[0], next[1], next[2], next[3]});
    slot.variant = next[4];
    next += 5;
    for (std::vector<int32_t>* list : {&slot.ids, &slot.pages, &slot.window_pages}) {
      list->assign(next + 1, next + 1 + *next);
      next += 1 + *next;
    }
  }
  return pass;
}

}  // namespace

Runner::Runner(RunnerOptions options)
    : options_(std::move(options)),
      states_({DType::f32, {2 * options_.most_tokens, options_.variants.at(0)->spec().width}}),
      image_reader_(options_.variants[0]->spec(), options_.most_tokens,
                    {.device = options_.device, .precision = options_.precision}),
      cache_(choose_layout()),
      draft_cache_(cache_.layout) {}

Runner::~Runner() {
  if (options_.world != nullptr && options_.world->rank() == 0 && std::uncaught_exceptions() == 0)
    share(*options_.world, kEnd);
}

// What the layers keep is known only once they have been traced.
CacheLayout Runner::choose_layout() {
  CacheLayout layout{
      .states = options_.state_slots + 1, .dtype = options_.cache_dtype, .heads = options_.heads};
  double bytes = 0;
  double window_bytes = 0;
  const auto probe = [&](Pass::Runs runs) {
    const LazyScope lazy;
    Cache cache(layout);
    const Shape sizes = field_sizes(1, 1, kShortestView, 1, layout);
    const Variable inputs({DType::i32, {std::reduce(sizes.begin(), sizes.end())}});
    trace({{runs, 0, 1, 1, kShortestView, 1}, inputs}, cache);
    bytes += cache.bytes_per_token();
    window_bytes += cache.window_bytes_per_token();
    window_ = std::max(window_, cache.window());
    cache_bytes_ += cache.state_bytes();
    layout.page_size = std::lcm(layout.page_size, cache.page_multiple());
    return cache.can_rewind();
  };
  can_rewind_ = probe(Pass::Runs::model);
  if (options_.predicts) probe(Pass::Runs::mtp_head);
  if (options_.draft != nullptr && !probe(Pass::Runs::draft)) {
    throw InputError(
        "the draft model has recurrent layers, which cannot undo a rejected draft token; "
        "choose one with attention alone");
  }
  // A window may start and end within a page. One more sequence's pages hold prefixes for reuse.
  const int64_t pages_each = ceil_div(window_ + options_.lead, layout.page_size) + 1;
  const int64_t window_pages = window_ == 0 || options_.sequences == 0
                                   ? INT32_MAX
                                   : 1 + (options_.sequences + 1) * pages_each +
                                         ceil_div(options_.most_tokens, layout.page_size);
  const auto tokens_in = [&](int64_t room) {
    const double rest = room - window_bytes * window_pages * layout.page_size;
    return static_cast<int64_t>(
        std::max(room / std::max(bytes, 1.0), rest / std::max(bytes - window_bytes, 1.0)));
  };
  int64_t tokens = options_.cache_tokens;
  if (tokens == 0)
    tokens = std::min(kUsualCacheTokens, tokens_in(options_.device->available_memory() / 2));
  if (options_.most_cache_bytes > 0)
    tokens = std::max(std::min(tokens, tokens_in(options_.most_cache_bytes)),
                      options_.least_cache_tokens);
  if (options_.world != nullptr) {
    for (const std::string& other : share(*options_.world, std::to_string(tokens)))
      tokens = std::min<int64_t>(tokens, std::stoll(other));
  }
  layout.is_on_host = options_.device->uses_host_memory();
  layout.pages = 1 + ceil_div(std::max<int64_t>(tokens, 1), layout.page_size);
  if (window_pages < layout.pages) layout.window_pages = window_pages;
  const double page_bytes =
      (bytes - window_bytes) * layout.pages + window_bytes * std::min(window_pages, layout.pages);
  cache_bytes_ += static_cast<int64_t>(page_bytes * layout.page_size);
  return layout;
}

int64_t Runner::bytes_for(int64_t sequences) const {
  // The logits take a buffer for each power of two of their rows.
  const auto rows = static_cast<int64_t>(2 * std::bit_ceil<uint64_t>(sequences));
  return cache_bytes_ + rows * options_.variants[0]->spec().vocabulary * int64_t{sizeof(float)};
}

void Runner::copy_page(std::array<int32_t, 2> from, std::array<int32_t, 2> to) {
  if (!page_copier_) {
    const auto trace_it = [this] {
      const Tensors ends = split(copied_pages_, 0, {2, 2});
      return cache_.copy_page(ends[0], ends[1]);
    };
    page_copier_.emplace(trace_it, CompileOptions{.device = options_.device});
  }
  std::ranges::copy(std::array{from[0], from[1], to[0], to[1]},
                    copied_pages_.data<int32_t>().begin());
  (*page_copier_)();
}

const Network& Runner::network_for(const Size& size) const {
  if (size.runs == Pass::Runs::draft) return *options_.draft;
  const int64_t mixture = size.variant - std::ssize(options_.variants);
  return mixture < 0 ? *options_.variants[size.variant] : *options_.mixtures.at(mixture).network;
}

int32_t Runner::batch_kind(int32_t variant) const {
  for (size_t i = 0; i < options_.mixtures.size(); ++i) {
    if (std::ranges::binary_search(options_.mixtures[i].members, variant))
      return static_cast<int32_t>(options_.variants.size() + i);
  }
  return variant;
}

// Slots of padding go to the last sequence's adapter, so that no other's factors are read for them.
void Runner::share_out(const Pass& pass, const Size& size) const {
  const VariantMixture& mixture = options_.mixtures.at(size.variant - options_.variants.size());
  const std::vector<BatchSlot>& slots = pass.batch_slots;
  const std::span<float> shares = mixture.shares.data<float>();
  std::ranges::fill(shares, 1);
  for (size_t i = 0; i < mixture.members.size(); ++i) {
    const auto first = std::ranges::lower_bound(slots, mixture.members[i], {}, &BatchSlot::variant);
    if (first == slots.end()) break;
    shares[i] = static_cast<float>(first - slots.begin()) / static_cast<float>(size.batch_slots);
  }
}

Runner::Size Runner::size_of(const Pass& pass) const {
  int64_t length = 0;
  int64_t last_start = 0;
  Images images = Images::none;
  for (const BatchSlot& slot : pass.batch_slots) {
    for (const ImageRun& run : slot.images) {
      if (run.start < slot.start + std::ssize(slot.ids))
        images = std::max(images, run.end() > slot.start ? Images::in_pass : Images::earlier);
    }
    length = std::max(length, std::ssize(slot.ids));
    last_start = std::max<int64_t>(last_start, slot.start);
  }
  length = rounded_count(length);
  const int64_t table = ceil_div(std::max(last_start + length, kShortestView), layout().page_size);
  int32_t variant = pass.batch_slots.front().variant;
  if (variant != pass.batch_slots.back().variant) variant = batch_kind(variant);
  if (pass.runs == Pass::Runs::draft) variant = 0;
  return {pass.runs,
          variant,
          rounded_count(std::ssize(pass.batch_slots)),
          length,
          static_cast<int64_t>(std::bit_ceil<uint64_t>(table)),
          pass.outputs,
          images,
          !pass.batch_slots[0].media.empty(),
          pass.is_long};
}

const Variable& Runner::logits_for(const Size& size) {
  const Shape shape{size.batch_slots * size.outputs, network_for(size).spec().vocabulary};
  const auto [entry, is_new] = logits_.try_emplace(shape, TensorType{DType::f32, shape});
  if (is_new) {
    const auto rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(shape[0]));
    const int64_t bytes = TensorType{DType::f32, {rows, shape[1]}}.bytes();
    entry->second.node().values[0] =
        logit_buffers_.try_emplace(bytes, std::make_shared<Buffer>(bytes)).first->second;
  }
  return entry->second;
}

Updates Runner::trace(const Step& step, Cache& cache) {
  const Size& size = step.size;
  const Tensors in =
      split(step.inputs, 0,
            field_sizes(size.batch_slots, size.length, size.pages, size.outputs, cache.layout));
  const auto table = [&](Field field) {
    return field < in.size() ? reshape(in[field], {size.batch_slots, -1}) : Tensor();
  };
  CacheAccess access(cache, {table(pages), in[starts], in[counts]}, table(window_pages),
                     in[old_slots], in[new_slots]);
  const Network& network = network_for(size);
  Tokens tokens{in[ids], in[positions]};
  tokens.media = step.media;
  if (size.is_long) tokens.is_long = full({DType::boolean, {tokens.count()}}, 1);
  if (size.images != Images::none) {
    show_images(tokens, *network.spec().vision, step.places,
                size.images == Images::in_pass ? image_reader_.states() : Tensors());
  }
  const Tensor states =
      size.runs == Pass::Runs::mtp_head
          ? network.run_mtp_head(0, gather(states_, in[state_rows]), tokens, &access)
          : network(tokens, &access);
  if (options_.predicts)
    access.updates.push_back({states_, scatter(states_, iota(tokens.count()), states)});
  const Tensor logits = network.logits(
      size.length == 1 && size.outputs == 1 ? states : gather(states, in[output_rows]));
  access.updates.push_back({logits_for(size), logits});
  if (step.sampler) access.updates.push_back(step.sampler->draw(logits, in[chances]));
  return access.updates;
}

void Runner::place_images(const Pass& pass, const Size& size, const Variable& places) {
  std::ranges::fill(places.data<TokenPlace>(), TokenPlace());
  int32_t rows = 0;
  for (size_t index = 0; index < pass.batch_slots.size(); ++index) {
    const BatchSlot& slot = pass.batch_slots[index];
    const std::span own = places.data<TokenPlace>().subspan(index * size.length, slot.ids.size());
    const int32_t end = slot.start + static_cast<int32_t>(own.size());
    for (int32_t at = slot.start; at < end; ++at)
      own[at - slot.start] = {place_of(at, slot.images)};
    for (const PromptImage& image : slot.images) {
      if (image.end() <= slot.start || image.start >= end) continue;
      for (int32_t cell = 0; cell < image.cells(); ++cell) {
        const int32_t at = image.token_of(cell);
        if (at < slot.start || at >= end) continue;
        image_reader_.fill(rows, network_for(size), image, cell);
        own[at - slot.start].row = rows++;
        own[at - slot.start].earlier = at - std::max(image.start, slot.start);
      }
    }
  }
}

Runner::Step& Runner::step_for(const Size& size) {
  steps_.trim();
  Step& step = steps_.find([&](const Step& each) { return each.size == size; }, size);
  if (step.run) return step;
  const Shape sizes =
      field_sizes(size.batch_slots, size.length, size.pages, size.outputs, layout());
  step.inputs = Variable({DType::i32, {std::reduce(sizes.begin(), sizes.end())}});
  step.places = Variable({DType::i32, {size.batch_slots * size.length, TokenPlace::kWidth}});
  if (size.has_media) {
    const Shape& one = network_for(size).spec().media.shape;
    step.media = Variable({DType::f32, {1, one[0], one[1]}});
  }
  step.sampler = DeviceSampler::on(*options_.device, logits_for(size).type());
  Cache* cache = size.runs == Pass::Runs::draft ? &draft_cache_ : &cache_;
  step.run.emplace([this, &step, cache] { return trace(step, *cache); },
                   CompileOptions{.device = options_.device,
                                  .precision = options_.precision,
                                  .working_copies = options_.working_copies,
                                  .int8 = options_.int8});
  return step;
}

Logits Runner::compute(const Pass& pass) {
  const Size size = size_of(pass);
  const Shape sizes =
      field_sizes(size.batch_slots, size.length, size.pages, size.outputs, layout());
  Step& step = step_for(size);
  const std::span<int32_t> inputs = step.inputs.data<int32_t>();
  std::ranges::fill(inputs, 0);
  for (int32_t index = 0; index < pass.batch_slots.size(); ++index) {
    const auto own = [&](Field field) {
      const int64_t each = sizes[field] / size.batch_slots;
      return inputs.subspan(std::reduce(sizes.begin(), sizes.begin() + field) + index * each, each);
    };
    const BatchSlot& slot = pass.batch_slots[index];
    const auto count = static_cast<int32_t>(slot.ids.size());
    // Padding repeats the last token. No query sees it, and later tokens overwrite its rows.
    for (int32_t i = 0; i < size.length; ++i) {
      const int32_t token = std::min(i, count - 1);
      own(ids)[i] = slot.ids[token];
      own(positions)[i] = slot.start + token;
      own(state_rows)[i] = slot.first_state + token;
    }
    for (int32_t i = 0; i < pass.outputs; ++i) {
      own(output_rows)[i] =
          index * static_cast<int32_t>(size.length) + std::max(count - pass.outputs + i, 0);
      own(chances)[i] = slot.draw.chance(pass.outputs - 1 - i);
      if (step.sampler) step.sampler->set(int64_t{index} * pass.outputs + i, slot.draw);
    }
    std::copy_n(slot.pages.begin(), std::min(std::ssize(slot.pages), size.pages),
                own(pages).begin());
    if (layout().window_pages > 0) {
      std::copy_n(slot.window_pages.begin(), std::min(std::ssize(slot.window_pages), size.pages),
                  own(window_pages).begin());
    }
    own(starts)[0] = slot.start;
    own(counts)[0] = count;
    own(old_slots)[0] = slot.old_state_slot;
    own(new_slots)[0] = slot.new_state_slot;
  }
  if (size.variant >= std::ssize(options_.variants)) share_out(pass, size);
  if (size.images != Images::none) place_images(pass, size, step.places);
  if (size.has_media)
    std::ranges::copy(pass.batch_slots[0].media, step.media.data<float>().begin());
  (*step.run)();
  const Variable& all = logits_for(size);
  Logits logits{{}, size.outputs, all.extent(1), size.length};
  const bool reads_all = pass.needs_logits || !step.sampler;
  if (reads_all) all.node().values[0]->prefetch();
  if (step.sampler) logits.tokens = step.sampler->tokens();
  if (reads_all) logits.values = all.data<float>();
  return logits;
}

Logits Runner::run(const Pass& pass) {
  if (options_.world != nullptr) share(*options_.world, to_message(pass));
  return compute(pass);
}

void Runner::keep_alive() {
  if (options_.world != nullptr) share(*options_.world, "");
}

void Runner::follow() {
  while (true) {
    const std::string message = share(*options_.world, "")[0];
    if (message == kEnd) return;
    if (!message.empty()) compute(from_message(message));
  }
}

}  // namespace proa
