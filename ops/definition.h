#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/fields.h>
#include <opdiff/ops/signature.h>

#include <functional>
#include <string>
#include <vector>

namespace opdiff {

/// A size or an option, as `opdiff list` shows it.
struct FieldDescription {
  std::string_view name;
  Field::Role role;
  std::string_view meaning;
  std::vector<std::string_view> choices;
  std::string default_value;
  bool needs_claim;
};

/// What an operator means, for code that does not know its type.
struct Definition {
  std::string name;
  std::string summary;
  std::vector<FieldDescription> fields;
  /// The one spelling of some settings. Throws `UsageError` if they cannot hold together.
  std::function<Settings(const Settings&, const Path&)> validate;
  std::function<Signature(const Case&)> signature;
};

/// `Op` has `name`, `summary`, `fields()`, `validate(path)` and `signature(path)`.
template <class Op>
Definition define() {
  Definition definition{std::string(Op::name), std::string(Op::summary), {}, {}, {}};
  Op defaults;
  for (const Field& field : defaults.fields()) {
    definition.fields.push_back(
        {field.name, field.role, field.meaning, field.choices, field.print(), field.needs_claim});
  }
  definition.validate = [](const Settings& settings, const Path& path) {
    const Op op = read<Op>(settings);
    op.validate(path);
    op.signature(path).require_memory();
    return write(op);
  };
  definition.signature = [](const Case& c) { return read<Op>(c).signature(c.path); };
  return definition;
}

}  // namespace opdiff
