// Describes a difference between two matrices, where no operator can be asked.
#pragma once

#include <opdiff/core/finding.h>

#include <optional>

namespace opdiff::trace {

struct Account {
  Kind kind = Kind::unexplained;
  std::string message;  ///< goes on from the tensor's name
};

/// Zeros, one factor, a shift of the rows or another order of the same values, if one of them
/// leaves little more than `noise`.
std::optional<Account> pattern_of(const Tensor& expected, const Tensor& observed, double noise);

}  // namespace opdiff::trace
