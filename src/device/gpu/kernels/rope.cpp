#include "device/gpu/kernels/kernels.h"

namespace proa::gpu {
namespace {

constexpr Shader kRope{R"(
  TAKE_RUN(at);
  const i64 head = at / pairs, pair = at - head * pairs;
  const i64 here = at + head * pairs, angle = head / heads * pairs + pair;
  LOAD(first, x, here);
  LOAD(second, x, here + pairs);
  LOAD(c, cosines, angle);
  LOAD(s, sines, angle);
  STORE(y, here, first[k] * c[k] - second[k] * s[k] * turn);
  STORE(y, here + pairs, second[k] * c[k] + first[k] * s[k] * turn);
)"};

}  // namespace

Prepared kernels::rope(const Call& call) {
  const TensorType& x = call.inputs[0];
  const auto run = [count = x.elements() / 2, heads = x.shape[1], pairs = x.shape[2] / 2,
                    turn = call.attributes.flag("inverse") ? -1.0F : 1.0F](Launcher& gpu) {
    gpu.launch(kRope, flat(count, run_for({pairs})),
               {{"y", gpu.out(0)},
                {"x", gpu.in(0)},
                {"cosines", gpu.in(1)},
                {"sines", gpu.in(2)},
                {"heads", heads},
                {"pairs", pairs},
                {"turn", turn}});
  };
  return Routine{run, {{0, 0}}};
}

}  // namespace proa::gpu
