#include <opdiff/tolerance/expectation.h>

#include <opdiff/core/threads.h>

#include <algorithm>

namespace opdiff {
namespace {

Tensor rows_in(const Tensor& all, Index first, Index count, Index length) {
  return {all.data + (first * length * sizeof(double)),
          DType::fp64,
          {count, length},
          {length, 1},
          all.storage};
}

}  // namespace

Expectation::Expectation(const TensorSpec& output, Index length, Source source)
    : name(output.name),
      dtype(output.dtype),
      shape(output.shape),
      row_length(length),
      rows_at_once(ceil_div(8192, length)),
      source_(std::move(source)) {}

ExpectedRows Expectation::rows(Index first, Index count) const {
  if (!source_) {
    return {rows_in(whole_.reference, first, count, row_length),
            rows_in(whole_.allowance, first, count, row_length),
            {whole_.gains.begin() + first, whole_.gains.begin() + first + count}};
  }
  ExpectedRows some{Tensor::empty(DType::fp64, {count, row_length}),
                    Tensor::empty(DType::fp64, {count, row_length}), std::vector<RowGain>(count)};
  source_(first, some);
  return some;
}

const ExpectedRows& Expectation::whole() const {
  if (!source_) return whole_;
  whole_ = {Tensor::empty(DType::fp64, shape), Tensor::empty(DType::fp64, shape),
            std::vector<RowGain>(row_count())};
  parallel_ranges(row_count(), rows_at_once, [&](Index first, Index count) {
    ExpectedRows some{rows_in(whole_.reference, first, count, row_length),
                      rows_in(whole_.allowance, first, count, row_length),
                      std::vector<RowGain>(count)};
    source_(first, some);
    std::ranges::copy(some.gains, whole_.gains.begin() + first);
  });
  source_ = nullptr;
  return whole_;
}

void Expectation::hold(ExpectedRows all) {
  whole_ = std::move(all);
  source_ = nullptr;
}

}  // namespace opdiff
