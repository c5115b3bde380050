// The processor's extensions that Highway's instruction sets do not tell apart.
#pragma once

namespace proa::cpu_kernels {

// Whether vectors of this many floats have an instruction for dot products of four bytes.
bool has_byte_dots(int lanes);

// Whether they have one for dot products of two bfloat16s that is faster than two multiply-adds.
// Intel's is not.
bool has_bf16_dots(int lanes);

// Whether it has Intel's matrix extensions for bfloat16.
bool has_amx();

}  // namespace proa::cpu_kernels
