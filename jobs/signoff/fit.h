#pragma once

#include <opdiff/jobs/signoff/accuracy.h>
#include <opdiff/tolerance/calibration.h>

#include <array>
#include <mutex>
#include <optional>

namespace opdiff {

/// Finds the tightest tolerance that a kernel's results stay within, with headroom.
class ToleranceFit {
 public:
  ToleranceFit(const Operator& op, const Path& path);

  /// May be called from several threads. The result does not depend on the order of the calls.
  void add(const JudgedCall& call);

  /// Empty if no factor on any basis would do. Without `widens`, the factors are 0.
  [[nodiscard]] std::optional<Calibration> result(bool widens) const;

 private:
  /// Places on a ladder of factors, for the elements and for the gains.
  using Rungs = std::array<int, 2>;

  struct Basis {
    Path path;
    std::map<std::string, Rungs> rungs;  ///< by family
    /// By family and case: the basis's mean allowance over the path's own.
    std::map<std::pair<std::string, std::string>, double> ratios;
  };

  void fit(Basis& basis, const JudgedCall& call);

  const Operator& op_;
  std::vector<Basis> bases_;
  std::map<std::string, ErrorTally> errors_;
  std::mutex mutex_;
};

/// The trusted kernel is to use no more than the inverse of this of any limit.
constexpr double calibration_headroom = 1.5;

}  // namespace opdiff
