// The processor's extensions that Highway's instruction sets do not tell apart.
#pragma once

namespace proa::cpu_kernels {

// Whether vectors of this many floats have an instruction for dot products of four bytes.
bool has_byte_dots(int lanes);

// Whether they have one for dot products of two bfloat16s.
bool has_bf16_dots(int lanes);

// Whether that instruction is faster than the two multiply-adds that it replaces. Intel's is not.
bool are_bf16_dots_fast();

}  // namespace proa::cpu_kernels
