#pragma once

#include <opdiff/targets/variants/specimen.h>

namespace opdiff::variants {

/// A run of terms along k, and whether it is summed from its end.
struct Slice {
  Index first;
  Index end;
  bool backwards = false;
};

std::vector<Slice> slices_of(Index k, Index length);

/// Computes a GEMM whose sums run over slices of k. Each is summed from 0, and the total is then
/// rounded by `of_total`.
void by_slices(cpu::Call<Gemm> call, const std::function<std::vector<Slice>(Index k)>& slices,
               Conversion of_total = {DType::fp32});

}  // namespace opdiff::variants
