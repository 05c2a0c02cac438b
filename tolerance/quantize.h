#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

/// The scales are held to the blocks' maxima, and the codes to the kernel's own scales.
Ruling rule_on_quantize(const Case& c, const Tensors& inputs, const Tensors& outputs);

}  // namespace opdiff
