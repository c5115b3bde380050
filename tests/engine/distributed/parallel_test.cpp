#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "engine/autodiff/grad.h"
#include "engine/compiler/evaluate.h"
#include "engine/compiler/program.h"
#include "engine/distributed/collectives.h"
#include "engine/distributed/movement.h"
#include "engine/distributed/partition.h"
#include "engine/distributed/pipeline.h"
#include "engine/ops/convolution.h"
#include "engine/ops/newton_schulz.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

using ::testing::ElementsAre;

Tensor counting(const Shape& shape) {
  return reshape(iota(element_count(shape)), shape);
}

std::vector<int32_t> places_in(const Annotations& annotations, const Shape& shape, int rank) {
  std::vector<int32_t> places(element_count(piece_shape(annotations, shape)));
  for_each_run(annotations, shape, rank, [&](int64_t first, int64_t at, int64_t count) {
    std::iota(places.begin() + at, places.begin() + at + count, first);
  });
  return places;
}

TEST(Placement, EachPartIsSplitEvenly) {
  Mesh mesh(4, 0, nullptr);
  const Annotations annotations{{&mesh.add_axis("a", 2, 1), shard(1, {4, 2})},
                                {&mesh.add_axis("b", 2, 2), shard(0)}};
  EXPECT_THAT(places_in(annotations, {2, 6}, 0), ElementsAre(0, 1, 4));
  EXPECT_THAT(places_in(annotations, {2, 6}, 3), ElementsAre(8, 9, 11));
}

TEST(Placement, OpsCutAndJoinThePiecesThatTheHostDoes) {
  Mesh mesh(2, 0, nullptr);
  Axis& axis = mesh.add_axis("a", 2, 1);
  const Shape shape{4, 12, 2};
  for (const Placement& placement : {shard(0), shard(1), shard(2), shard(1, {4, 4, 4}),
                                     shard(1, {8, 2, 2}), shard(1, {2, 4, 2, 4})}) {
    const Tensor all = stack_pieces(counting(shape), placement, 2);
    for (const int rank : {0, 1}) {
      const std::vector<int32_t> wanted = places_in({{&axis, placement}}, shape, rank);
      EXPECT_EQ(to_vector<int32_t>(take_piece(counting(shape), placement, 2, rank)), wanted);
      EXPECT_EQ(to_vector<int32_t>(slice(all, 0, rank, rank + 1)), wanted);
      for (const Shape& other : {Shape{96}, Shape{48, 2}, Shape{2, 2, 3, 8}, Shape{4, 24}}) {
        const std::optional<Placement> same = reshaped(placement, shape, other, 2);
        EXPECT_TRUE(same || other.size() == 4);
        EXPECT_EQ(same ? places_in({{&axis, *same}}, other, rank) : wanted, wanted);
      }
    }
    EXPECT_EQ(to_vector<int32_t>(join_pieces(all, placement)), to_vector<int32_t>(counting(shape)));
  }
}

TEST(Partition, ASumIsTakenOnlyWhenSomethingNeedsIt) {
  Mesh mesh(4, 1, nullptr);
  Axis& axis = mesh.add_axis("model", 4, 1);
  const Variable x({DType::f32, {8, 16}});
  const Variable up({DType::f32, {32, 16}});
  const Variable down({DType::f32, {16, 32}});
  shard_tensor(up, {{&axis, shard(0)}});
  shard_tensor(down, {{&axis, shard(1)}});
  const Tensor hidden = linear(x, up);
  const Tensor y = linear(tanh(hidden), down) * 2 + linear(sigmoid(hidden), down);
  const Cost cost = Program({{x, tanh(y)}}, {}, KnownValues::recompute).cost();
  ASSERT_EQ(cost.traffic.size(), 1);
  EXPECT_EQ(cost.traffic.at("model/all_reduce").calls, 1);
  EXPECT_EQ(cost.traffic.at("model/all_reduce").bytes, 2 * 8 * 16 * 4 * 3 / 4);
  EXPECT_EQ(cost.flops, 3 * 2 * 8 * 16 * 32 / 4);
}

TEST(Partition, RanksShareTheImagesOfAConvolution) {
  Mesh mesh(2, 0, nullptr);
  Axis& axis = mesh.add_axis("data", 2, 1);
  const Variable x({DType::f32, {4, 5, 3}});
  const Variable weight({DType::f32, {6, 3, 3}});
  shard_tensor(x, {{&axis, shard(0)}});
  const ConvParams same{{3}, {1}, {1}, {1}};
  const Tensors gradients = grad(sum(tanh(convolution(x, weight, same))), {x, weight});
  const Updates step{{x, window_max(gradients[0], same)}, {weight, gradients[1]}};
  const Cost cost = Program(step, {}, KnownValues::recompute).cost();
  EXPECT_EQ(cost.flops, 3 * 2 * (4 * 5) * (6 * 3 * 3) / 2);
  ASSERT_EQ(cost.traffic.size(), 1);
  EXPECT_EQ(cost.traffic.at("data/all_reduce").calls, 1);
}

TEST(Partition, ARunningSumGathersOnlyTheAxisThatItSums) {
  Mesh mesh(2, 0, nullptr);
  const Variable x({DType::f32, {8, 6}});
  shard_tensor(x, {{&mesh.add_axis("model", 2, 1), shard(0)}});
  const auto traffic_along = [&](int64_t axis) {
    return Program({{x, cumulative_sum(x, axis)}}, {}, KnownValues::recompute).cost().traffic;
  };
  EXPECT_TRUE(traffic_along(1).empty());
  EXPECT_EQ(traffic_along(0).at("model/all_gather").calls, 1);
}

TEST(Partition, ACompositeOpWithoutRulesIsSplitAsItsDecomposition) {
  Mesh mesh(2, 0, nullptr);
  const Variable x({DType::f32, {4, 6, 10}});
  shard_tensor(x, {{&mesh.add_axis("model", 2, 1), shard(0)}});
  const Tensor next = newton_schulz(x, {{1.5, -0.5, 0.1}});
  const Cost cost = Program({{x, next}}, {}, KnownValues::recompute).cost();
  EXPECT_TRUE(cost.traffic.empty());
  EXPECT_EQ(cost.flops, 2 * 2 * 6 * 6 * (10 + 6 + 10));
}

TEST(Partition, CollectivesThatLookAlikeAreNotMerged) {
  Mesh mesh(2, 0, nullptr);
  const Axis& axis = mesh.add_axis("model", 2, 1);
  const Variable x({DType::f32, {8}});
  const Program program({{x, all_reduce(x, axis) * all_reduce(x, axis)}}, {},
                        KnownValues::recompute);
  EXPECT_EQ(program.cost().traffic.at("model/all_reduce").calls, 2);
}

TEST(Partition, ReshardGathersAShard) {
  Mesh mesh(2, 0, nullptr);
  Axis& axis = mesh.add_axis("model", 2, 1);
  const Variable x({DType::f32, {8, 6}});
  shard_tensor(x, {{&axis, shard(1)}});
  const auto traffic_of = [&](const Tensor& value) {
    return Program({{x, exp(value)}}, {}, KnownValues::recompute).cost().traffic;
  };
  EXPECT_TRUE(traffic_of(x).empty());
  EXPECT_EQ(traffic_of(reshard(x, axis, kReplicate)).at("model/all_gather").bytes, 8 * 3 * 4);
}

// Each turn takes one tick, and needs the turn before it to have ended.
int64_t length_of(int ranks, int stages, int64_t micro_batches) {
  std::vector<std::vector<Turn>> waiting;
  for (int rank = 0; rank < ranks; ++rank) {
    Mesh mesh(ranks, rank, nullptr);
    waiting.push_back(
        turns_of({&mesh.add_axis("pipeline", ranks, 1), stages, stages}, micro_batches));
  }
  std::set<std::pair<int64_t, int>> done;  // By micro-batch, and the pass's index in its path.
  int64_t ticks = 0;
  for (auto before = done; std::ssize(done) < 2 * micro_batches * stages; before = done, ++ticks) {
    for (std::vector<Turn>& turns : waiting) {
      if (turns.empty()) continue;
      const int place = turns[0].is_backward ? 2 * stages - 1 - turns[0].stage : turns[0].stage;
      if (place > 0 && !before.contains({turns[0].micro_batch, place - 1})) continue;
      done.emplace(turns[0].micro_batch, place);
      turns.erase(turns.begin());
    }
    if (done == before) return -1;
  }
  return ticks;
}

TEST(Pipeline, NoScheduleStallsOrIdlesForLongerThanItsBubble) {
  for (const int ranks : {2, 3, 4}) {
    for (const int rounds : {1, 2, 3}) {
      const int step = rounds == 1 ? 1 : ranks;
      for (int64_t micro_batches = step; micro_batches <= 12; micro_batches += step)
        EXPECT_EQ(length_of(ranks, ranks * rounds, micro_batches),
                  2 * (micro_batches * rounds + ranks - 1));
    }
  }
}

// Plays the ranks' ticks. A message must be taken in by its receiver in the tick that sends it, and
// before the turn that reads it.
void play_ticks(int ranks, int stages, int64_t micro_batches, bool learns) {
  SCOPED_TRACE(testing::Message() << ranks << " " << stages << " " << micro_batches << " "
                                  << learns);
  std::vector<std::vector<Tick>> all;
  for (int rank = 0; rank < ranks; ++rank) {
    Mesh mesh(ranks, rank, nullptr);
    const Pipeline pipeline{&mesh.add_axis("pipeline", ranks, 1), stages, stages};
    std::vector<Turn> wanted = turns_of(pipeline, micro_batches), taken;
    std::erase_if(wanted, [&](const Turn& turn) {
      return turn.is_backward && (!learns || turn.stage + 1 == stages);
    });
    for (const Tick& tick : all.emplace_back(ticks_of(pipeline, micro_batches, learns))) {
      if (tick.turn) taken.push_back(*tick.turn);
    }
    ASSERT_EQ(taken, wanted);
    ASSERT_EQ(all[rank].size(), all[0].size());
  }
  EXPECT_EQ(all[0].size(), (learns ? 2 : 1) * (micro_batches * stages / ranks + ranks - 1));
  std::set<std::pair<int64_t, int>> arrived;  // By micro-batch, and the index of its next pass.
  for (size_t time = 0; time < all[0].size(); ++time) {
    const auto before = arrived;
    std::multiset<std::pair<int, int>> needed, sent, received;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto& [turn, receivers, senders] = all[rank][time];
      for (const int peer : receivers) sent.emplace(rank, peer);
      for (const int peer : senders) received.emplace(peer, rank);
      if (!turn) continue;
      const int place = turn->is_backward ? 2 * stages - 2 - turn->stage : turn->stage;
      EXPECT_TRUE(place == 0 || before.contains({turn->micro_batch, place}));
      if (place == (learns ? 2 : 1) * (stages - 1)) continue;
      arrived.emplace(turn->micro_batch, place + 1);
      needed.emplace(rank, (turn->stage + (place + 1 < stages ? 1 : -1)) % ranks);
    }
    EXPECT_EQ(sent, needed);
    EXPECT_EQ(received, needed);
  }
}

TEST(Pipeline, BothEndsOfEachMessageDeliverItInOneTick) {
  for (const int ranks : {2, 3, 4, 8}) {
    for (const int rounds : {1, 2, 3}) {
      const int step = rounds == 1 ? 1 : ranks;
      for (int64_t micro_batches = step; micro_batches <= 16; micro_batches += step) {
        play_ticks(ranks, ranks * rounds, micro_batches, true);
        play_ticks(ranks, ranks * rounds, micro_batches, false);
      }
    }
  }
}

}  // namespace
}  // namespace proa
