// Tolerances that were measured on a trusted kernel, for arithmetic that opdiff does not emulate.
#pragma once

#include <opdiff/ops/path.h>
#include <opdiff/tolerance/expectation.h>

#include <filesystem>

namespace opdiff {

/// Factors on the basis's limits, for one input family. 0 leaves the built-in limits as they are.
struct Widening {
  std::string family;
  double elements = 0;  ///< on each element's allowance
  double gains = 0;     ///< on what a row's gain may stray by
  Index cases = 0;      ///< this and the next two are for the reader
  double typical_error = 0;
  double largest_error = 0;
};

/// One operator on one path. The basis is the path whose errors have the most similar shape.
struct Calibration {
  std::string op;
  std::string path;
  std::string basis;
  std::string diagnosis;  ///< of the trusted kernel, under the built-in limits
  Settings largest;       ///< of each size that was measured
  std::vector<Widening> families;

  /// For a family that was not measured, the widest of those that were.
  [[nodiscard]] Widening widening_for(std::string_view family) const;
};

struct ToleranceFile {
  Settings method;
  Settings identity;
  std::vector<Calibration> calibrations;
};

/// The source of the spread that `widened` adds.
constexpr std::string_view calibrated_spread = "calibrated factor";

/// Each limit is the wider of its own and the basis's times the factor, so no sound kernel fails.
Expectation widened(Expectation own, const Expectation& basis, const Widening& widening);

/// The format is in docs/calibration.md.
std::string to_toml(const ToleranceFile& file);
/// Throws `UsageError`, naming the file, the line and the cause.
ToleranceFile read_tolerance_file(const std::filesystem::path& file);

}  // namespace opdiff
