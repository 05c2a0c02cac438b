#pragma once

#include <opdiff/ops/case.h>

namespace opdiff::cpu {

/// The options that dense kernels commonly take, each with a few values.
Sweep basic_sweep(std::string_view op, const Path& path);

/// Every option of the operator.
Sweep full_sweep(std::string_view op, const Path& path);

}  // namespace opdiff::cpu
