#pragma once

#include <opdiff/core/tensor.h>
#include <opdiff/ops/path.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

/// A size or an option as text. An operator reads a list of them into its own typed struct.
struct Setting {
  std::string name;
  std::string value;
};
using Settings = std::vector<Setting>;

/// Replaces the value of that name, or appends it.
void assign(Settings& settings, std::string_view name, std::string_view value);

/// Splits "name=value".
Setting parse_setting(std::string_view text);

/// The values that one size or option takes over a suite.
struct Range {
  std::string name;
  std::vector<std::string> values;
};
using Sweep = std::vector<Range>;

/// Reads texts such as "dim=64,128". Those with the same name add up.
Sweep parse_sweep(const std::vector<std::string>& texts);

/// Everything that decides one call of a kernel, input bits included.
struct Case {
  std::string op;
  Path path;
  Settings settings;
  std::string inputs = "normal";  ///< an input family or a probe
  Index part = 0;                 ///< of a probe that needs several calls
  std::uint64_t seed = 0;
};

/// One line, such as "gemm path=bf16 m=3 n=5 k=7 inputs=normal seed=0".
std::string to_text(const Case& c);

/// Reads that line. The operator's name and its settings are checked by whoever knows the operator.
Case parse_case(std::string_view text);

std::uint64_t parse_seed(std::string_view text);

}  // namespace opdiff
