// A case's sizes and options as typed values, for code that does not know the operator's struct.
#pragma once

#include <opdiff/core/tensor.h>

#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace opdiff {

/// An option that is switched off is `std::monostate`.
using Value = std::variant<std::monostate, bool, Index, double, std::string, DType>;

/// As a case's text spells it.
std::string to_text(const Value& value);

struct Argument {
  std::string name;
  Value value;
  bool is_size = false;
};

/// Every size and option, those at their defaults too. An unknown name throws `UsageError`.
struct Arguments {
  std::vector<Argument> all;

  const Value& operator[](std::string_view name) const;

  /// Whether an option is on: neither none nor false.
  [[nodiscard]] bool has(std::string_view name) const;
  /// A size or another whole number; 0 if it is none.
  [[nodiscard]] Index size(std::string_view name) const;
  /// 0 if it is none.
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name) const { return to_text((*this)[name]); }
};

}  // namespace opdiff
