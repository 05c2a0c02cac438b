#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/core/report.h>

namespace opdiff {

/// A call whose outputs are all there, and wrong.
struct Evidence {
  Case c;
  Tensors inputs;
  Tensors outputs;
  bool is_probe = false;

  [[nodiscard]] Index size() const { return outputs.begin()->tensor.size(); }
};

/// The result of judging a family's outputs again, as another case or on other inputs. It is
/// `unsupported` if they cannot be that case's.
CaseResult judge_again(const Operator& op, const Evidence& evidence);

/// The largest share of a limit.
double worst_share(const CaseResult& result);

/// The first output of a family's case that is wrong, element by element.
struct Errors {
  Errors(const Operator& op, const Evidence& evidence);

  TensorSpec spec;
  std::vector<double> observed;
  std::vector<double> expected;
  std::vector<double> ratios;  ///< excess error over allowance; infinite where it must be exact

  /// The elements whose ratio is above the threshold.
  [[nodiscard]] std::vector<Index> above(double threshold) const;
  /// The rms of the error over that of the result.
  [[nodiscard]] double relative() const;
  /// The factor on the expected values in [first, first + count) that fits the observed ones best.
  [[nodiscard]] double gain(Index first, Index count) const;
};

struct Diagnosis {
  Kind kind;
  std::string message;
  std::string advice;  ///< as a `Cause` has it
};

/// All that is known of a kernel's failures on one operator and path.
class Inquiry {
 public:
  /// `all` must outlive it.
  Inquiry(const Operator& judged, const std::vector<Evidence>& all,
          const std::vector<CaseResult>& results);

  /// Whether every witness passes once `change` has been made to it, and one at least could fail.
  [[nodiscard]] bool is_cured_by(const std::function<void(Evidence&)>& change) const;

  const Operator& op;
  std::vector<const Evidence*> failures;   ///< of families
  std::vector<const Evidence*> witnesses;  ///< a few of those, cheapest first, of every family
  std::vector<Errors> errors;              ///< of each witness
  bool probes_ran = false;
  bool probes_failed = false;
  std::vector<std::string> failed_families;
  bool first_family_passed = false;  ///< it ran, and never failed
};

}  // namespace opdiff
