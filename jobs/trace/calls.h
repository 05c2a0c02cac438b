// Judges one step of the target on its own inputs, which parts the error that it added from the
// error that it inherited. The reference says what the step should have been.
#pragma once

#include <opdiff/jobs/trace/pattern.h>
#include <opdiff/jobs/trace/sample.h>

namespace opdiff::trace {

enum class Guilt : std::uint8_t {
  unknown,
  cleared,
  unstable,   ///< rounding alone can give any result
  suspected,  ///< it fails, but in formats that the trace does not show
  guilty,
};

struct OwnVerdict {
  Guilt guilt = Guilt::unknown;
  std::optional<Account> account;  ///< what is known without a diagnosis
  std::optional<double> added;     ///< its typical error on its own inputs, if it was measured
  Settings options;                ///< those that fit the reference
  bool fails_verify = false;
  std::string reason;  ///< why it is unknown
};

struct Precisions {
  DType reference;
  DType target;
  double noise = 0;  ///< the error that a noise run excuses in a call, if any

  [[nodiscard]] DType working() const { return narrower(reference, target); }
};

OwnVerdict judge_call(const Site& site, const Precisions& precisions);

/// The sample's verdict under those options, with its diagnosis.
Report diagnose_call(const Sample& sample, const Settings& options);
/// Its typical error against fp64.
double added_by(const Sample& sample, const Settings& options);

/// For a rotation that the diagnosis leaves unexplained: what gives it, to within `noise`.
std::optional<Account> rotary_slip(const Sample& sample, const Settings& options, double noise);

/// For a tensor that is the sum of others in the reference, or the same as another.
OwnVerdict judge_sum(const Site& site, const Precisions& precisions);

/// How the target's weights or tables differ from the reference's, if by more than rounding.
std::optional<Account> compare_constant(const Site& site, const Setting& constant, DType precision);

}  // namespace opdiff::trace
