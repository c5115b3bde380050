#include "comm/nccl.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <set>

#include "comm/deadline.h"
#include "comm/nccl_abi.h"
#include "core/host.h"
#include "core/log.h"
#include "device/gpu/cuda/driver.h"
#include "device/gpu/queue.h"
#include "device/library.h"

namespace proa {
namespace {

using cuda::Handle;
using cuda::UniqueId;

std::vector<std::string> library_names() {
  std::vector<std::string> names;
  if (const std::optional<fs::path> home = environment("CUDA_HOME"))
    names = {*home / "lib64/libnccl.so.2", *home / "lib/libnccl.so.2"};
  names.emplace_back("libnccl.so.2");
  return names;
}

struct Api {
  SharedLibrary library{library_names()};
  PROA_NCCL_FUNCTIONS(PROA_IMPORT_AS)
};

const Api& nccl() {
  static const Api kApi;
  return kApi;
}

int type_of(DType dtype) {
  static const std::map<DType, int> kTypes{
      {DType::i32, cuda::ncclInt32},   {DType::i64, cuda::ncclInt64},
      {DType::f16, cuda::ncclFloat16}, {DType::bf16, cuda::ncclBfloat16},
      {DType::f32, cuda::ncclFloat32}, {DType::f64, cuda::ncclFloat64}};
  if (!kTypes.contains(dtype)) throw Error("NCCL cannot add up {}", name_of(dtype));
  return kTypes.at(dtype);
}

// Like the device, its communicators and streams last as long as the process.
class NcclGroup final : public Group {
 public:
  NcclGroup(Group& host, gpu::Queue& queue, cuda::Streams& streams)
      : host_(host), queue_(queue), streams_(streams) {
    streams.watch_calls([](const std::function<void()>& call) {
      const Deadline deadline("the device, which waits for NCCL");
      call();
    });
    all_ = open_line(size(), share(host, rank() == 0 ? new_id() : "")[0], rank());
  }

  int size() const override { return host_.size(); }
  int rank() const override { return host_.rank(); }

  void start(Collective kind, const std::byte* in, std::byte* out, int64_t count,
             DType dtype) override {
    const int64_t bytes = count * size_of(dtype);
    follow(all_.stream, streams_.main());
    if (kind == Collective::all_gather) {
      call("gather", nccl().ncclAllGather, in, out, bytes, cuda::ncclUint8, all_.ranks,
           all_.stream);
    } else {
      call("add up",
           kind == Collective::all_reduce ? nccl().ncclAllReduce : nccl().ncclReduceScatter, in,
           out, count, type_of(dtype), cuda::ncclSum, all_.ranks, all_.stream);
    }
    queue_.forget(gpu::address_of(out), kind == Collective::all_gather ? bytes * size() : bytes);
    started_[out] = mark(all_.stream);
  }

  void finish(std::byte* out) override { await(streams_.main(), started_.extract(out).mapped()); }

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    follow(all_.stream, streams_.main());
    call("exchange", nccl().ncclGroupStart);
    for (const Transfer& each : sends) send(each, all_);
    for (const Transfer& each : receives) receive(each, all_);
    call("exchange", nccl().ncclGroupEnd);
    follow(streams_.main(), all_.stream);
  }

  // A send holds up its stream and its communicator until it is received, so each direction
  // between two ranks has its own. NCCL has no tags: a label goes by way of the host.
  void post(const Transfer& message, int channel) override {
    const Line& line = lane(rank(), message.peer);
    Parcel& parcel = sent_.emplace_back(spare_parcel(message.bytes));
    streams_.copy(parcel.data.get(), message.data, message.bytes);
    follow(line.stream, streams_.main());
    send({kReceiver, parcel.data.get(), message.bytes}, line);
    parcel.gone = mark(line.stream);
    Label label{channel, message.bytes};
    host_.post({message.peer, reinterpret_cast<std::byte*>(&label), sizeof label}, 0);
  }

  void collect(const Transfer& message, int channel) override {
    const Line line{lane(message.peer, rank()).ranks, streams_.main()};
    std::list<Parcel>& early = early_[{message.peer, channel}];
    if (!early.empty()) {
      streams_.copy(message.data, early.front().data.get(), message.bytes);
      queue_.forget(gpu::address_of(message.data), message.bytes);
      early.front().gone = mark(streams_.main());
      return sent_.splice(sent_.end(), early, early.begin());
    }
    while (true) {
      Label label{};
      host_.collect({message.peer, reinterpret_cast<std::byte*>(&label), sizeof label}, 0);
      if (label.channel == channel) return receive({kSender, message.data, message.bytes}, line);
      const Parcel& parcel =
          early_[{message.peer, label.channel}].emplace_back(spare_parcel(label.bytes));
      receive({kSender, parcel.data.get(), label.bytes}, line);
    }
  }

  std::unique_ptr<Group> split(int colour) override { return host_.split(colour); }

 private:
  static constexpr int kSender = 0;
  static constexpr int kReceiver = 1;

  struct Line {
    Handle ranks = nullptr;  // A communicator.
    Handle stream = nullptr;
  };

  struct Label {
    int64_t channel, bytes;
  };

  // A copy of a message. It is reused rather than freed, because freeing waits for all streams.
  struct Parcel {
    std::shared_ptr<std::byte> data;
    int64_t capacity = 0;
    Handle gone = nullptr;  // An event.
  };

  template <class Function, class... Args>
  void call(std::string_view action, Function function, Args... args) {
    streams_.in_context([&] {
      if (const int status = function(args...); status != 0) {
        throw DeviceError("cannot {} between ranks: {} (NCCL error {}; NCCL_DEBUG=WARN tells more)",
                          action, nccl().ncclGetErrorString(status), status);
      }
    });
  }

  void send(const Transfer& what, const Line& line) {
    call("send", nccl().ncclSend, what.data, what.bytes, cuda::ncclUint8, what.peer, line.ranks,
         line.stream);
  }

  void receive(const Transfer& what, const Line& line) {
    call("receive", nccl().ncclRecv, what.data, what.bytes, cuda::ncclUint8, what.peer, line.ranks,
         line.stream);
    queue_.forget(gpu::address_of(what.data), what.bytes);
  }

  std::string new_id() {
    UniqueId id{};
    call("connect", nccl().ncclGetUniqueId, &id);
    return {id.bytes.begin(), id.bytes.end()};
  }

  Line open_line(int ranks, const std::string& id_bytes, int own_rank) {
    UniqueId id{};
    std::ranges::copy(id_bytes, id.bytes.begin());
    Line line{.stream = streams_.new_stream()};
    call("connect", nccl().ncclCommInitRank, &line.ranks, ranks, id, own_rank);
    return line;
  }

  // Opening a lane waits for its other end, and so does its first message. So all are opened and
  // tried at once, in one order, when each rank first posts or collects.
  void open_lanes() {
    std::set<std::pair<int, int>> ends;
    for (int from = 0; from < size(); ++from) {
      ends.insert({{from, (from + 1) % size()}, {(from + 1) % size(), from}});
    }
    const Parcel& trial = sent_.emplace_back(spare_parcel(1));
    for (const auto& [from, to] : ends) {
      const std::string id = share(host_, rank() == from ? new_id() : "")[from];
      if (rank() != from && rank() != to) continue;
      const Line line = lanes_[{from, to}] = open_line(2, id, rank() == from ? kSender : kReceiver);
      if (rank() == from) send({kReceiver, trial.data.get(), 1}, {line.ranks, streams_.main()});
      if (rank() == to) receive({kSender, trial.data.get(), 1}, {line.ranks, streams_.main()});
    }
    sent_.back().gone = mark(streams_.main());
  }

  const Line& lane(int from, int to) {
    if (lanes_.empty()) open_lanes();
    const auto found = lanes_.find({from, to});
    if (found == lanes_.end()) throw Error("rank {} cannot post to rank {} through NCCL", from, to);
    return found->second;
  }

  Parcel spare_parcel(int64_t bytes) {
    const auto spare = std::ranges::find_if(sent_, [&](const Parcel& each) {
      return each.capacity >= bytes && streams_.has_passed(each.gone);
    });
    if (spare == sent_.end()) {
      const auto capacity = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
      return {queue_.allocate(capacity), capacity};
    }
    Parcel parcel = std::move(*spare);
    sent_.erase(spare);
    spare_events_.push_back(std::exchange(parcel.gone, nullptr));
    return parcel;
  }

  // An event that passes when the stream's work so far is done.
  Handle mark(Handle stream) {
    if (spare_events_.empty()) spare_events_.push_back(streams_.new_event());
    Handle event = spare_events_.back();
    spare_events_.pop_back();
    streams_.record(event, stream);
    return event;
  }

  // The wait is for what the event holds now, so the event is free again at once.
  void await(Handle stream, Handle event) {
    streams_.await(stream, event);
    spare_events_.push_back(event);
  }

  void follow(Handle stream, Handle leader) { await(stream, mark(leader)); }

  Group& host_;
  gpu::Queue& queue_;
  cuda::Streams& streams_;
  Line all_;
  std::map<std::pair<int, int>, Line> lanes_;  // By sender and receiver.
  std::map<std::byte*, Handle> started_;
  std::list<Parcel> sent_;
  std::map<std::pair<int, int64_t>, std::list<Parcel>> early_;  // By sender and channel.
  std::vector<Handle> spare_events_;
};

std::string why_not_loaded() {
  try {
    nccl();
    return "";
  } catch (const DeviceError& error) {
    return error.what();
  }
}

// Empty if there is none. All members get the same answer.
std::string obstacle(Group& host, cuda::Streams& streams) {
  for (const std::string& reason : share(host, why_not_loaded())) {
    if (!reason.empty()) return reason;
  }
  std::array<char, 256> machine{};
  gethostname(machine.data(), machine.size() - 1);
  const std::vector<std::string> gpus =
      share(host, fmt::format("{} {}", machine.data(), streams.bus_id()));
  return std::set(gpus.begin(), gpus.end()).size() < gpus.size() ? "two ranks share a GPU" : "";
}

}  // namespace

std::unique_ptr<Group> through_nccl(Group& host, DeviceMemory& memory) {
  auto* queue = dynamic_cast<gpu::Queue*>(&memory);
  auto* streams = queue != nullptr ? dynamic_cast<cuda::Streams*>(&queue->driver()) : nullptr;
  if (streams == nullptr) return nullptr;
  const std::string reason = obstacle(host, *streams);
  if (reason.empty()) return std::make_unique<NcclGroup>(host, *queue, *streams);
  warn("the ranks talk through the host's memory, which is slower than NCCL: {}", reason);
  return nullptr;
}

}  // namespace proa
