// Binds the members of an operator's struct to their names in a case's text.
#pragma once

#include <opdiff/core/errors.h>
#include <opdiff/ops/arguments.h>
#include <opdiff/ops/case.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace opdiff {

constexpr Index largest_size = (Index{1} << 31) - 1;

Index parse_integer(std::string_view name, std::string_view text, Index least, Index most);

struct Field {
  enum class Role : std::uint8_t { size, required_option, option };

  std::string_view name;
  Role role;
  std::string_view meaning;
  std::vector<std::string_view> choices;  ///< empty for a number
  std::function<void(std::string_view)> parse;
  std::function<Value()> get;
  bool needs_claim = true;  ///< false if it only shapes the inputs, so that any kernel takes it
  bool shown_by_inputs = false;        ///< whether a kernel can tell its value from its inputs
  std::string_view shown_with;         ///< a flag that it needs for that, if any
  std::vector<std::string_view> adds;  ///< the inputs that only this option brings
};

Field size_field(std::string_view name, Index& value);
Field field(std::string_view name, Index& value, Index least, std::string_view meaning);
Field field(std::string_view name, std::optional<Index>& value, std::string_view meaning);
Field field(std::string_view name, double& value, std::string_view meaning);
Field field(std::string_view name, std::optional<double>& value, std::string_view meaning);
Field field(std::string_view name, bool& value, std::string_view meaning);
Field field(std::string_view name, std::optional<DType>& value, std::string_view meaning,
            const std::vector<DType>& choices = {DType::fp32, DType::bf16, DType::fp16});

/// The option `pad`.
Field padding_field(Index& pad);

Field for_any_kernel(Field field);
Field shown_by_inputs(Field field, std::string_view with = "");
Field adding(std::vector<std::string_view> inputs, Field field);

/// `choices` are in the order of the enumerators.
template <class Enum>
Field choice_field(std::string_view name, Enum& value, const std::vector<std::string_view>& choices,
                   std::string_view meaning, Field::Role role = Field::Role::option) {
  return {name,
          role,
          meaning,
          choices,
          [=, &value](std::string_view text) {
            value = static_cast<Enum>(choose(name, text, choices));
          },
          [=, &value]() -> Value {
            if constexpr (std::is_same_v<Enum, bool>) return value;
            const std::string_view choice = choices[static_cast<std::size_t>(value)];
            return choice == "none" ? Value() : std::string(choice);
          },
          true,
          false,
          {},
          {}};
}

void read_fields(std::string_view op, const Settings& settings, const std::vector<Field>& fields);
Settings write_fields(const std::vector<Field>& fields, const std::vector<Field>& defaults);
Arguments arguments_of(const std::vector<Field>& fields);

namespace detail {
/// Gives `use(op, its fields)`. Fields take far longer to make than to use, so each thread keeps
/// those of one `Op` of plain values. `Slot` tells apart the ones that are in use together.
template <int Slot, class Op, class Use>
auto with_fields(Op op, const Use& use) {
  if constexpr (std::is_trivially_copyable_v<Op>) {
    thread_local Op kept;
    thread_local const std::vector<Field> fields = kept.fields();
    kept = op;
    return use(kept, fields);
  } else {
    return use(op, op.fields());
  }
}
}  // namespace detail

/// The typed form of some settings. Each value is checked; whether they fit together is not.
template <class Op>
Op read(const Settings& settings, const Op& defaults = {}) {
  return detail::with_fields<0>(defaults, [&](const Op& op, const std::vector<Field>& fields) {
    read_fields(op.name, settings, fields);
    return op;
  });
}

template <class Op>
Op read(const Case& c) {
  return read<Op>(c.settings);
}

/// The one spelling of `op`: its sizes, then the options that differ from their defaults.
template <class Op>
Settings write(const Op& op, const Op& defaults = {}) {
  return detail::with_fields<0>(op, [&](const Op&, const std::vector<Field>& fields) {
    return detail::with_fields<1>(defaults, [&](const Op&, const std::vector<Field>& usual) {
      return write_fields(fields, usual);
    });
  });
}

}  // namespace opdiff
