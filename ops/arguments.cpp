#include <opdiff/ops/arguments.h>

#include <opdiff/core/errors.h>

#include <fmt/format.h>

namespace opdiff {

std::string to_text(const Value& value) {
  return std::visit(
      []<class Type>(const Type& held) -> std::string {
        if constexpr (std::is_same_v<Type, std::monostate>) {
          return "none";
        } else if constexpr (std::is_same_v<Type, DType>) {
          return std::string(name_of(held));
        } else {
          return fmt::to_string(held);
        }
      },
      value);
}

const Value& Arguments::operator[](std::string_view name) const {
  return choose_named("size or option", name, all).value;
}

bool Arguments::has(std::string_view name) const {
  const Value& value = (*this)[name];
  return value != Value() && value != Value(false);
}

Index Arguments::size(std::string_view name) const {
  if (!has(name)) return 0;
  if (const auto* whole = std::get_if<Index>(&(*this)[name])) return *whole;
  throw UsageError(fmt::format("{} is {}, which is no whole number", name, text(name)));
}

double Arguments::number(std::string_view name) const {
  const auto* real = std::get_if<double>(&(*this)[name]);
  return real != nullptr ? *real : static_cast<double>(size(name));
}

}  // namespace opdiff
