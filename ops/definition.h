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

  /// Whether it has any meaning on that path.
  std::function<bool(const Path&)> takes;
  /// Zeroes the parts of the outputs that a kernel may fill as it likes. May be empty.
  std::function<void(const Case&, const Tensors& inputs, const Tensors& outputs)> blank;
  /// The size along which results do not depend on each other; empty if there is none.
  std::function<std::string_view(const Settings&)> batch_size;
  /// For an operator that rounds nothing: the path that holds where none is stated.
  std::string_view usual_path;
  /// Sizes like a model's, at which its kernels are timed, such as "m=512 n=512 k=512".
  std::string_view timed_sizes;
  std::function<Work(const Case&, const Tensors& inputs)> work;

  /// Null if there is none of that name.
  [[nodiscard]] const FieldDescription* find(std::string_view field) const;
  /// The inputs that options add. They come after the others, and are passed by name.
  [[nodiscard]] std::vector<std::string> optional_inputs() const;
};

namespace detail {
template <template <class> class Member, class Op, class = void>
constexpr bool has = false;
template <template <class> class Member, class Op>
constexpr bool has<Member, Op, std::void_t<Member<Op>>> = true;

// clang-format off
template <class Op> using Resolve = decltype(&Op::resolve);
template <class Op> using Infer = decltype(&Op::infer);
template <class Op> using Takes = decltype(&Op::takes);
template <class Op> using Blank = decltype(&Op::blank);
template <class Op> using BatchSize = decltype(&Op::batch_size);
template <class Op> using UsualPath = decltype(&Op::usual_path);
template <class Op> using TimedSizes = decltype(&Op::timed_sizes);
template <class Op> using Count = decltype(&Op::count);
// clang-format on

/// No operations, and the bytes of every tensor.
Work moving(const Signature& signature);

/// Throws `UsageError`, naming the plain paths that the operator takes, unless this is one.
void require_path(const std::string& op, const std::function<bool(const Path&)>& takes,
                  const Path& path);
}  // namespace detail

/// `Op` has `name`, `summary`, `fields()`, `validate(path)` and `signature(path)`. It may have
/// `resolve(arguments)`, to fill in what follows from the fields, and what `Definition` explains:
/// `infer(inputs, results)`, `blank(inputs, outputs)`, `batch_size()`, `usual_path`, `timed_sizes`,
/// and a static `takes(path)`, without which it takes every path but FP4's. `count(inputs, work)`
/// sets the operations, and takes off the bytes that a call need not touch.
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
  definition.takes = [](const Path& path) { return !path.is_fp4(); };
  if constexpr (detail::has<detail::Takes, Op>) definition.takes = Op::takes;
  if constexpr (detail::has<detail::UsualPath, Op>) definition.usual_path = Op::usual_path;
  if constexpr (detail::has<detail::TimedSizes, Op>) definition.timed_sizes = Op::timed_sizes;
  definition.work = [defaults](const Case& c, [[maybe_unused]] const Tensors& inputs) {
    const Op op = read(c.settings, defaults);
    Work work = detail::moving(op.signature(c.path));
    if constexpr (detail::has<detail::Count, Op>) op.count(inputs, work);
    return work;
  };
  if constexpr (detail::has<detail::Blank, Op>) {
    definition.blank = [defaults](const Case& c, const Tensors& inputs, const Tensors& outputs) {
      read(c.settings, defaults).blank(inputs, outputs);
    };
  }
  definition.batch_size = [](const Settings&) { return std::string_view(); };
  if constexpr (detail::has<detail::BatchSize, Op>) {
    definition.batch_size = [defaults](const Settings& settings) {
      return read(settings, defaults).batch_size();
    };
  }
  definition.validate = [defaults, takes = definition.takes](const Settings& settings,
                                                             const Path& path) {
    detail::require_path(std::string(defaults.name), takes, path);
    const Op op = read(settings, defaults);
    op.validate(path);
    op.signature(path).require_memory();
    return write(op, defaults);
  };
  definition.signature = [defaults](const Case& c) {
    return read(c.settings, defaults).signature(c.path);
  };
  definition.arguments = [defaults](const Settings& settings) {
    const Op op = read(settings, defaults);
    Arguments arguments = detail::with_fields<0>(
        op, [](const Op&, const std::vector<Field>& fields) { return arguments_of(fields); });
    if constexpr (detail::has<detail::Resolve, Op>) op.resolve(arguments);
    return arguments;
  };
  definition.infer = [defaults](const Settings& settings, [[maybe_unused]] const Tensors& inputs,
                                [[maybe_unused]] std::size_t results) {
    Op op = read(settings, defaults);
    if constexpr (detail::has<detail::Infer, Op>) op.infer(inputs, results);
    return write(op, defaults);
  };
  return definition;
}

}  // namespace opdiff
