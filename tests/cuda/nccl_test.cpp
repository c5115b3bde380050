// What one rank asks of NCCL and of the driver's streams, with the other ranks played by a script.
#include "comm/nccl.h"

#include <cstring>
#include <deque>
#include <thread>

#include "check/choose.h"
#include "comm/deadline.h"
#include "cuda/mock.h"
#include "device/gpu/cuda/driver.h"
#include "device/gpu/queue.h"
#include "support/testing.h"

namespace proa {
namespace {

using mock::state;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Label = std::array<int64_t, 2>;  // A channel and a size.

// Rank 0 of three, whose peers have NCCL and GPUs of their own, and name communicators y and z.
class Script final : public Group {
 public:
  int size() const override { return 3; }
  int rank() const override { return 0; }

  // share() gathers the lengths and then the texts. The first asks about NCCL, the second for GPUs.
  void start(Collective /*kind*/, const std::byte* in, std::byte* out, int64_t count,
             DType /*dtype*/) override {
    const bool is_lengths = count == sizeof(size_t);
    if (is_lengths) ++shares_;
    const size_t length = shares_ == 1 && !lacks_nccl ? 0 : 128;
    for (int other = 0; other < size(); ++other) {
      std::byte* piece = out + other * count;
      std::memcpy(piece, in, count);
      if (other == 0 || (shares_ == 2 && shares_gpu)) continue;
      if (is_lengths) std::memcpy(piece, &length, count);
      if (!is_lengths) std::memset(piece, 'x' + other, count);
    }
  }

  void post(const Transfer& message, int /*channel*/) override {
    std::memcpy(posted.emplace_back().data(), message.data, message.bytes);
  }

  void collect(const Transfer& message, int /*channel*/) override {
    std::memcpy(message.data, arriving.at(0).data(), message.bytes);
    arriving.pop_front();
  }

  void finish(std::byte* /*out*/) override {}
  void exchange(std::span<const Transfer> /*sends*/,
                std::span<const Transfer> /*receives*/) override {}
  std::unique_ptr<Group> split(int /*colour*/) override { return nullptr; }

  bool lacks_nccl = false, shares_gpu = false;
  std::deque<Label> posted, arriving;

 private:
  int shares_ = 0;
};

// Streams are numbered as they are made: 0 computes. Communicators that rank 0 names are a, b, ...
class Nccl : public testing::Test {
 protected:
  static std::unique_ptr<gpu::Driver> new_driver() {
    state().streams_made = 0;
    state().next_id = 'a';
    return cuda::make_driver(0, {});
  }

  static std::vector<std::string> calls() { return std::exchange(state().calls, {}); }

  void join() {
    calls();
    group_ = through_nccl(host_, queue_);
    ASSERT_THAT(calls(), ElementsAre("join a as 0 of 3"));
  }

  void open_lanes() {
    join();
    group_->post({1, data_.data(), 8}, 0);
  }

  void TearDown() override { queue_.driver().wait(); }

  gpu::Queue queue_{new_driver()};
  Script host_;
  std::unique_ptr<Group> group_;
  std::array<std::byte, 64> data_{};
};

TEST_F(Nccl, ACollectiveRunsBesideTheComputingStreamUntilItIsFinished) {
  join();
  group_->start(Collective::all_reduce, data_.data(), data_.data(), 2, DType::f32);
  group_->start(Collective::reduce_scatter, &data_[8], &data_[32], 2, DType::f32);
  group_->start(Collective::all_gather, &data_[40], &data_[48], 2, DType::bf16);
  EXPECT_THAT(calls(),
              ElementsAre("1 waits for 0", "all_reduce 2 in a on 1", "1 waits for 0",
                          "reduce_scatter 2 in a on 1", "1 waits for 0", "all_gather 4 in a on 1"));
  group_->finish(&data_[32]);
  EXPECT_THAT(calls(), ElementsAre("0 waits for 1"));
}

TEST_F(Nccl, AnExchangeIsOneGroupOfCalls) {
  join();
  const Transfer out{1, data_.data(), 8};
  const Transfer in{2, &data_[8], 16};
  group_->exchange({&out, 1}, {&in, 1});
  EXPECT_THAT(calls(), ElementsAre("1 waits for 0", "{", "send 8 to 1 in a on 1",
                                   "receive 16 from 2 in a on 1", "}", "0 waits for 1"));
}

TEST_F(Nccl, IndicesThatArriveAreReadAgain) {
  join();
  std::array<int32_t, 3> indices{1, 2, 3};
  auto* out = reinterpret_cast<std::byte*>(indices.data());
  queue_.read_indices(gpu::address_of(&out[8]), 1);
  group_->start(Collective::all_gather, data_.data(), out, 1, DType::i32);
  indices[2] = 7;
  EXPECT_EQ(queue_.read_indices(gpu::address_of(&out[8]), 1)[0], 7);
}

TEST_F(Nccl, EachDirectionHasItsOwnCommunicatorAndAPostHoldsUpNoOtherStream) {
  open_lanes();
  EXPECT_THAT(calls(),
              ElementsAre("join b as 0 of 2", "send 1 to 1 in b on 0", "join c as 0 of 2",
                          "send 1 to 1 in c on 0", "join y as 1 of 2", "receive 1 from 0 in y on 0",
                          "join z as 1 of 2", "receive 1 from 0 in z on 0", "2 waits for 0",
                          "send 8 to 1 in b on 2"));
  group_->post({2, data_.data(), 16}, 5);
  EXPECT_THAT(calls(), ElementsAre("3 waits for 0", "send 16 to 1 in c on 3"));
  EXPECT_THAT(host_.posted, ElementsAre(Label{0, 8}, Label{5, 16}));
}

TEST_F(Nccl, APostedCopyIsReusedOnlyOnceItHasGone) {
  data_[0] = std::byte{9};
  open_lanes();
  const void* first = state().last_buffer;
  group_->post({1, &data_[8], 8}, 0);
  EXPECT_NE(state().last_buffer, first);
  queue_.driver().wait();
  EXPECT_EQ(*static_cast<const std::byte*>(first), std::byte{9});
  group_->post({1, &data_[8], 8}, 0);
  EXPECT_EQ(state().last_buffer, first);
}

TEST_F(Nccl, AMessageOfAnotherChannelIsKeptForLater) {
  open_lanes();
  calls();
  host_.arriving = {{4, 16}, {3, 8}};
  group_->collect({1, data_.data(), 8}, 3);
  EXPECT_THAT(calls(), ElementsAre("receive 16 from 0 in y on 0", "receive 8 from 0 in y on 0"));
  EXPECT_EQ(state().last_buffer, data_.data());
  queue_.driver().wait();
  group_->collect({1, &data_[8], 16}, 4);
  EXPECT_THAT(calls(), ElementsAre());
  EXPECT_EQ(state().stream.size(), 1);  // The copy.
}

TEST_F(Nccl, IsNotUsedIfARankLacksIt) {
  host_.lacks_nccl = true;
  EXPECT_EQ(through_nccl(host_, queue_), nullptr);
}

TEST_F(Nccl, IsNotUsedIfRanksShareAGpu) {
  host_.shares_gpu = true;
  EXPECT_EQ(through_nccl(host_, queue_), nullptr);
}

TEST_F(Nccl, AFailureNamesItsCause) {
  join();
  EXPECT_THAT(
      [&] { group_->start(Collective::all_reduce, data_.data(), data_.data(), 1, DType::i32); },
      ThrowsMessage<DeviceError>(HasSubstr("cannot add up between ranks: its text")));
}

TEST_F(Nccl, AWaitForTheDeviceEndsWithTheJobsTimeout) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  join();
  const auto hang = [&] {
    {
      const Deadline sets_the_limit(std::chrono::seconds(1), "the other ranks to start");
    }
    state().stream.emplace_back([] { std::this_thread::sleep_for(std::chrono::seconds(60)); });
    queue_.driver().wait();
  };
  EXPECT_EXIT(hang(), testing::ExitedWithCode(1), "waited for the device");
}

TEST(Ranks, TakeTheirHostsGpusInTurn) {
  setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "8", 1);
  setenv("OMPI_COMM_WORLD_LOCAL_RANK", "4", 1);
  EXPECT_EQ(choose_device("cuda").name, "cuda:1");  // Of three.
  EXPECT_EQ(choose_device("cuda:0").name, "cuda:0");
  unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  unsetenv("OMPI_COMM_WORLD_LOCAL_RANK");
}

}  // namespace
}  // namespace proa
