#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/scale_layout.h>

namespace opdiff {

/// Which way the cells are moved, compared with what the case says.
enum class Way : std::uint8_t { as_stated, backwards, not_at_all };

/// The result in its own format.
Tensor rearranged(const ScaleLayout& layout, const Tensor& scales, Way way);

Tensors scale_layout_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
