#pragma once

#include <opdiff/core/tensor.h>

#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

enum class Kind : std::uint8_t {
  pairing,
  direction,
  offset,
  mask,
  scale,
  layout,
  tail,
  formula,
  precision,
  rounding,
  non_finite,
  unwritten,
  out_of_bounds,
  input_modified,
  nondeterminism,
  crash,
  unexplained,
};

std::string_view name_of(Kind kind);

/// "1 element", "2 elements".
std::string counted(Index count, std::string_view noun);

struct WrongElement {
  Shape index;
  double observed = 0;
  double expected = 0;
  double absolute_error = 0;
  double relative_error = 0;
};

/// One thing that a kernel got wrong on one case.
struct Finding {
  Kind kind = Kind::unexplained;
  std::string message;              ///< one sentence for a person
  std::string tensor;               ///< where it shows; empty for a crash
  std::vector<std::string> axes;    ///< the names of that tensor's axes
  std::vector<WrongElement> worst;  ///< worst first
  std::string cluster;              ///< how many elements are wrong, and where they lie
};

/// A fact about an output that differs from the reference's, before it is made a `Finding`.
struct Mismatch {
  Kind kind;
  std::string message;
  std::string tensor;
  std::vector<Index> elements;  ///< the wrong ones, counted in row-major order
};

}  // namespace opdiff
