#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/fields.h>
#include <opdiff/ops/signature.h>

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

namespace opdiff {

/// A size or an option, as `opdiff list` shows it. `Field` explains the members.
struct FieldDescription {
  std::string_view name;
  Field::Role role;
  std::string_view meaning;
  std::vector<std::string_view> choices;
  std::string default_value;
  bool needs_claim;
  bool shown_by_inputs;
  std::string_view shown_with;
  std::vector<std::string_view> adds;
};

/// What an operator means, for code that does not know its type.
struct Definition {
  std::string name;
  std::string summary;
  std::vector<FieldDescription> fields;
  /// The one spelling of some settings. Throws `UsageError` if they cannot hold together.
  std::function<Settings(const Settings&, const Path&)> validate;
  std::function<Signature(const Case&)> signature;
  /// What a kernel is told.
  std::function<Arguments(const Settings&)> arguments;
  /// The settings with the options that a caller's inputs and number of results imply.
  std::function<Settings(const Settings&, const Tensors& inputs, std::size_t results)> infer;

  /// Null if there is none of that name.
  [[nodiscard]] const FieldDescription* find(std::string_view field) const;
  /// The inputs that options add. They come after the others, and are passed by name.
  [[nodiscard]] std::vector<std::string> optional_inputs() const;
};

namespace detail {
template <class Op, class = void>
constexpr bool resolves = false;
template <class Op>
constexpr bool resolves<Op, std::void_t<decltype(&Op::resolve)>> = true;
template <class Op, class = void>
constexpr bool infers = false;
template <class Op>
constexpr bool infers<Op, std::void_t<decltype(&Op::infer)>> = true;
}  // namespace detail

/// `Op` has `name`, `summary`, `fields()`, `validate(path)` and `signature(path)`. It may have
/// `infer(inputs, results)`, and `resolve(arguments)` to fill in what follows from the fields.
template <class Op>
Definition define(const Op& defaults = {}) {
  Definition definition;
  definition.name = defaults.name;
  definition.summary = defaults.summary;
  Op listed = defaults;
  for (const Field& field : listed.fields()) {
    definition.fields.push_back({field.name, field.role, field.meaning, field.choices,
                                 to_text(field.get()), field.needs_claim, field.shown_by_inputs,
                                 field.shown_with, field.adds});
  }
  definition.validate = [defaults](const Settings& settings, const Path& path) {
    const Op op = read(settings, defaults);
    op.validate(path);
    op.signature(path).require_memory();
    return write(op, defaults);
  };
  definition.signature = [defaults](const Case& c) {
    return read(c.settings, defaults).signature(c.path);
  };
  definition.arguments = [defaults](const Settings& settings) {
    Op op = read(settings, defaults);
    Arguments arguments = arguments_of(op.fields());
    if constexpr (detail::resolves<Op>) op.resolve(arguments);
    return arguments;
  };
  definition.infer = [defaults](const Settings& settings, [[maybe_unused]] const Tensors& inputs,
                                [[maybe_unused]] std::size_t results) {
    Op op = read(settings, defaults);
    if constexpr (detail::infers<Op>) op.infer(inputs, results);
    return write(op, defaults);
  };
  return definition;
}

}  // namespace opdiff
