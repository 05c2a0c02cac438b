// Sources of error for operators that are cheap enough to emulate on any rows.
#pragma once

#include <opdiff/tolerance/terms.h>

#include <array>
#include <atomic>

namespace opdiff {

struct RowEmulation {
  std::string name;
  std::function<Matrix(const Rows&)> run;
};

/// A `Term` whose emulations have yet to run.
struct RowTerm {
  std::string source;
  Term::Width width;
  Scale scale;
  double floor;
  std::vector<RowEmulation> emulations;
  bool is_shared = false;
};

/// Makes something of some rows once for all the terms that ask for it in a row. What it gives
/// lasts until the next call on the same thread.
template <class Steps>
class Remembered {
 public:
  using Make = std::function<Steps(const Rows&)>;

  explicit Remembered(Make make) : make_(std::make_shared<const Make>(std::move(make))) {}

  const Steps& operator()(const Rows& rows) const {
    thread_local std::optional<Steps> steps;
    thread_local std::array<Index, 3> key{};
    if (const std::array wanted = {id_, rows.first, rows.count}; !steps || key != wanted) {
      steps.reset();
      key = wanted;
      return steps.emplace((*make_)(rows));
    }
    return *steps;
  }

 private:
  static inline std::atomic<Index> made;

  std::shared_ptr<const Make> make_;
  Index id_ = ++made;
};

/// fp32 arithmetic.
RowTerm wide_term(Scale scale, std::vector<RowEmulation> emulations);

/// As `expect_lazily` and `expect`, with the emulations run on a sample of whole rows.
Expectation expect_rows_lazily(const TensorSpec& output, Reference reference,
                               std::vector<RowTerm> terms);
Expectation expect_rows(const TensorSpec& output, const Tensor& reference,
                        std::vector<RowTerm> terms);

/// For one whose terms use the sums below, which are fastest on several rows at once.
Expectation with_rows_abreast(Expectation expectation);

/// Each row's sum, as a serial fp32 loop gives it.
Column serial_sums(const Matrix& terms);
/// The scale of an fp32 sum's error, by row. Serial sums differ from row to row, so it is at least
/// that row's own error.
Column sum_scales(const Matrix& terms);
/// The same for a mean, which may also be Welford's: that stalls on nearly equal values.
Column mean_scales(const Matrix& values);

Column rounded_column(DType dtype, Column values);

}  // namespace opdiff
