// The keys of the device, its memory and the ranks.
#include "recipe/tables/tables.h"

namespace proa::tables {

std::vector<Key> engine_keys() {
  using enum RecomputeGranularity;
  using enum RecomputeMethod;
  return {
      {"device",
       text_field(&R::device, "auto, cpu, gpu, cuda, opencl or a plugin's name, then any :index"),
       "Where to compute"},
      {"bf16",
       flag_field(&R::bf16),
       "Multiply, and store activations, in bfloat16",
       {},
       "a resumed run's, or true for training on a device that is faster in it"},
      {"fp16",
       flag_field(&R::fp16),
       "Multiply in float16 on a GPU, with dynamic loss scaling",
       {},
       "a resumed run's, or false"},
      {"fp16_opt_level",
       choice_field(&R::fp16_opt_level, {{"O1", OptLevel::o1}, {"O2", OptLevel::o2}}),
       "With either on a GPU: round the weights at each use, or keep 16-bit copies"},
      {"max_memory", bytes_field(&R::max_memory), "The memory budget; 0 is what is available"},
      {"micro_batch_tokens", integer_field(&R::micro_batch_tokens, 0),
       "The micro-batch size, in tokens; 0 lets the planner choose"},
      {"recompute", flag_field(&R::recompute), "Force recomputation of activations"},
      {"recompute_granularity",
       choice_field(
           &R::recompute_granularity,
           {{"none", unset}, {"full", full}, {"selective", selective}, {"core_attn", core_attn}}),
       "What is recomputed"},
      {"recompute_method",
       choice_field(&R::recompute_method, {{"uniform", uniform}, {"block", block}}),
       "Recompute every layer, or only the first ones"},
      {"recompute_num_layers", integer_field(&R::recompute_num_layers, 1),
       "The layers that block recomputes"},
      {"disable_passes", text_field(&R::disable_passes, "pass names"),
       "Compiler passes to turn off"},
      {"profile", flag_field(&R::profile), "Report where the time goes"},
  };
}

std::vector<Key> parallel_keys() {
  const auto ranks = [](int64_t R::* member) { return integer_field(member, 1, 1 << 20); };
  return {
      {"nproc", ranks(&R::nproc), "Ranks to start on this host; mpirun's or srun's count wins"},
      {"parallel", choice_field(&R::parallel_auto, {{"manual", false}, {"auto", true}}),
       "With auto, the layout that proa plan ranks first replaces the next keys"},
      {"tensor_model_parallel_size",
       ranks(&R::tensor_model_parallel_size),
       "Ranks that split each layer's weights",
       {},
       "",
       "-1"},
      {"sequence_parallel", flag_field(&R::sequence_parallel),
       "Those ranks split the tokens between products"},
      {"pipeline_model_parallel_size",
       ranks(&R::pipeline_model_parallel_size),
       "Ranks in a pipeline of layers",
       {},
       "",
       "-1"},
      {"virtual_pipeline_model_parallel_size",
       ranks(&R::virtual_pipeline_model_parallel_size),
       "Pipeline stages on each of those ranks, interleaved",
       {},
       "",
       "-1"},
      {"context_parallel_size",
       ranks(&R::context_parallel_size),
       "Ranks that split each row",
       {},
       "",
       "-1"},
      {"expert_model_parallel_size",
       ranks(&R::expert_model_parallel_size),
       "Ranks that share out the experts",
       {},
       "",
       "-1"},
      {"sharding",
       choice_field(&R::sharding, {{"none", Sharding::none},
                                   {"stage1", Sharding::optimizer},
                                   {"stage2", Sharding::gradients},
                                   {"stage3", Sharding::weights},
                                   {"stage1 offload", Sharding::optimizer},
                                   {"stage2 offload", Sharding::gradients},
                                   {"stage3 offload", Sharding::weights}}),
       "What the data ranks split: the optimizer's state, also gradients, or also weights"},
      {"ddp_timeout", integer_field(&R::ddp_timeout, 1),
       "Seconds that a rank waits for another before the job fails"},
      {"link_speed",
       bytes_field(&R::link_speed),
       "For planning: bytes a second between ranks",
       {},
       "typical of the device"},
  };
}

}  // namespace proa::tables
