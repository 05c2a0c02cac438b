// Kernels that are wrong on purpose, each a small change to a working one.
#pragma once

#include <opdiff/targets/variants/specimen.h>

namespace opdiff::faulty {

using namespace variants;
using enum Kind;

void add_rope(Specimens& list);
void add_gemm(Specimens& list);
void add_attention(Specimens& list);
void add_rowwise(Specimens& list);
void add_quantize(Specimens& list);
void add_moe(Specimens& list);

/// True for one call in three of the kernel that holds it, as a race might be.
inline auto now_and_then() {
  return [calls = std::make_shared<Index>()] { return ++*calls % 3 == 0; };
}

}  // namespace opdiff::faulty
