// Packed and paged attention in dense form: [batch, heads, len, dim], where a packed tensor has a
// batch of 1. Targets must not use it.
#pragma once

#include <opdiff/ops/attention.h>

namespace opdiff {

/// Throws `UsageError` if the lengths do not fit the tensors.
std::vector<Sequence> sequences_of(const Attention& attention, const Tensors& inputs);

/// A view of q, out, or k or v that are not paged.
Tensor dense_view(const Attention& attention, const Tensor& stored);
/// The reverse.
Tensor stored_view(const Attention& attention, const Tensor& dense);

/// Calls `visit(dense, stored)` with each run of a sequence's keys that lies in one page. Throws
/// `UsageError` if the table names a page that is not there.
void for_each_page(const Attention& attention, const Tensors& inputs, const Tensor& dense,
                   const Tensor& cache,
                   const std::function<void(const Tensor&, const Tensor&)>& visit);

/// The inputs with q, k and v in dense form. Keys past a paged sequence's end are 0.
Tensors dense_inputs(const Attention& attention, Tensors inputs);

}  // namespace opdiff
