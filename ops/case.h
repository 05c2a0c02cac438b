#pragma once

#include <opdiff/core/setting.h>
#include <opdiff/core/tensor.h>
#include <opdiff/ops/path.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

/// Replaces the value of that name, or appends it.
void assign(Settings& settings, std::string_view name, std::string_view value);

/// Splits "name=value".
Setting parse_setting(std::string_view text);

/// The values that one size or option takes over a suite.
struct Range {
  std::string name;
  std::vector<std::string> values;
  Index multiple_of = 1;  ///< for a size with no values: its usual lengths are rounded up to this
};
using Sweep = std::vector<Range>;

/// Reads texts such as "dim=64,128". Those with the same name add up.
Sweep parse_sweep(const std::vector<std::string>& texts);

/// Everything that decides one call of a kernel, input bits included.
struct Case {
  std::string op;
  Path path;
  Settings settings;  ///< the sizes and options; an operator reads them into its own struct
  std::string inputs = "normal";  ///< an input family or a probe
  Index part = 0;                 ///< of a probe that needs several calls
  std::uint64_t seed = 0;
  std::string far;  ///< a tensor whose offsets go past 2^31 elements, if any
};

/// One line, such as "gemm path=bf16 m=3 n=5 k=7 inputs=normal seed=0".
std::string to_text(const Case& c);

/// Reads that line. The operator's name and its settings are checked by whoever knows the operator.
Case parse_case(std::string_view text);

std::uint64_t parse_seed(std::string_view text);

}  // namespace opdiff
