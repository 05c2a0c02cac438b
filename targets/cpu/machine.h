#pragma once

#include <opdiff/core/convert.h>
#include <opdiff/core/tensor.h>
#include <opdiff/ops/path.h>

#include <functional>
#include <optional>
#include <vector>

namespace opdiff::cpu {

using Floats = std::vector<float>;

/// The arithmetic that the plain kernels run on.
struct Machine {
  /// c[m, n] += a[m, k] b[k, n], all contiguous.
  std::function<void(Index m, Index n, Index k, const float* a, const float* b, float* c)>
      multiply_add;
  Conversion operand;  ///< how a value becomes an operand of that product
};

/// Empty if the hardware cannot follow the path.
using MachineFor = std::function<std::optional<Machine>(const Path&)>;

/// Serial fp32 sums.
Machine plain_machine(const Path& path);
/// The same with fused multiply-adds.
Machine fused_fp32_machine();

/// In row-major order.
Floats load(const Tensor& tensor);
void store(const Floats& values, const Tensor& tensor);
Floats rounded(const Conversion& conversion, Floats values);

}  // namespace opdiff::cpu
