#include <opdiff/ops/attention_storage.h>

#include <opdiff/core/values.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff {
namespace {

std::vector<Index> integers(const Tensor& tensor) {
  const std::vector<double> values = read_values(tensor);
  return {values.begin(), values.end()};
}

std::vector<Index> boundaries(const Tensors& inputs, const char* name, Index total) {
  std::vector<Index> starts = integers(inputs[name]);
  if (starts.front() != 0 || starts.back() != total || !std::ranges::is_sorted(starts)) {
    throw UsageError(fmt::format("{} must rise from 0 to {}, the number of tokens", name, total));
  }
  return starts;
}

}  // namespace

std::vector<Sequence> sequences_of(const Attention& attention, const Tensors& inputs) {
  std::vector<Sequence> all;
  all.reserve(attention.batch);
  for (Index i = 0; i < attention.batch; ++i)
    all.push_back({attention.q_len, attention.kv_len, i, 0, i, 0});
  if (attention.varlen) {
    const std::vector<Index> starts = boundaries(inputs, "cu_seqlens_q", attention.q_len);
    for (Index i = 0; i < attention.batch; ++i)
      all[i] = {starts[i + 1] - starts[i], 0, 0, starts[i], i, 0};
  }
  if (attention.page_size) {
    const std::vector<Index> lengths = integers(inputs["kv_lens"]);
    for (Index i = 0; i < attention.batch; ++i) {
      if (lengths[i] < 0 || lengths[i] > attention.kv_len)
        throw UsageError(fmt::format("kv_lens holds {}, and the block table has room for {}",
                                     lengths[i], attention.kv_len));
      all[i].kv_len = lengths[i];
    }
  } else if (attention.varlen) {
    const std::vector<Index> starts = boundaries(inputs, "cu_seqlens_k", attention.kv_len);
    for (Index i = 0; i < attention.batch; ++i) {
      all[i].kv_len = starts[i + 1] - starts[i];
      all[i].kv_batch = 0;
      all[i].kv_first = starts[i];
    }
  }
  return all;
}

Tensor dense_view(const Attention& attention, const Tensor& stored) {
  return attention.varlen ? stored.swap_axes(0, 1).with_rank(4) : stored;
}

Tensor stored_view(const Attention& attention, const Tensor& dense) {
  return attention.varlen ? dense[0].swap_axes(0, 1) : dense;
}

void for_each_page(const Attention& attention, const Tensors& inputs, const Tensor& dense,
                   const Tensor& cache,
                   const std::function<void(const Tensor&, const Tensor&)>& visit) {
  const std::vector<Index> table = integers(inputs["block_table"]);
  const Index size = cache.shape[2];
  for (const Sequence& sequence : sequences_of(attention, inputs)) {
    for (Index first = 0; first < sequence.kv_len; first += size) {
      const Index page = table[(sequence.kv_batch * attention.pages_each()) + (first / size)];
      if (page < 0 || page >= cache.shape[0])
        throw UsageError(
            fmt::format("block_table names page {}, and the cache has {}", page, cache.shape[0]));
      const Index count = std::min(size, sequence.kv_len - first);
      visit(dense[sequence.kv_batch].slice(1, first, count), cache[page].slice(1, 0, count));
    }
  }
}

Tensors dense_inputs(const Attention& attention, Tensors inputs) {
  inputs.assign("q", dense_view(attention, inputs["q"]));
  for (const char* name : {"k", "v"}) {
    const Tensor stored = inputs[name];
    if (!attention.page_size) {
      inputs.assign(name, dense_view(attention, stored));
      continue;
    }
    const Tensor dense = Tensor::empty(
        stored.dtype, {attention.batch, stored.shape[1], attention.kv_len, stored.shape[3]});
    clear(dense);
    for_each_page(attention, inputs, dense, stored,
                  [](const Tensor& to, const Tensor& from) { copy_elements(from, to); });
    inputs.assign(name, dense);
  }
  return inputs;
}

}  // namespace opdiff
