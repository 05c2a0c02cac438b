#include <opdiff/check/own.h>

#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/identity.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

namespace opdiff {
namespace {

/// The values that each size and option takes, in the sweep and in the statement's own shapes.
std::map<std::string, std::set<std::string>> values_taken(const Definition& definition,
                                                          const Statement& statement) {
  std::map<std::string, std::set<std::string>> taken;
  for (const Range& range : statement.sweep)
    taken[range.name].insert(range.values.begin(), range.values.end());
  for (const Settings& shape : statement.shapes) {
    for (const auto& [name, value] : shape) {
      if (!taken.contains(name)) taken[name] = {definition.find(name)->default_value};
      taken[name].insert(value);
    }
  }
  return taken;
}

Call call_of(const Definition& definition, const Statement& statement, const Case& c,
             const Tensors& inputs, const Tensors& outputs) {
  const FloatMode mode;  // options are parsed here
  const Layout& layout = statement.layout;
  Call call{definition.arguments(c.settings), c};
  const Signature signature = layout.arrange(definition.signature(c), c);
  for (const TensorSpec& spec : signature.inputs)
    call.inputs.assign(spec.name, inputs[spec.name].permute(layout.order_of(spec)));
  for (const TensorSpec& spec : signature.outputs) {
    call.outputs.assign(spec.name, outputs[spec.name].permute(layout.order_of(spec)));
    // A result that is its own input, as gemm's c is, may be returned instead.
    if (contains(layout.inplace, spec.name) ||
        (!spec.overwrites.empty() && spec.overwrites != spec.name))
      call.in_place.push_back(spec.name);
  }
  if (Argument* flag = find_named(call.all, "inplace")) flag->value = !call.in_place.empty();
  call.optional_inputs = definition.optional_inputs();
  call.alignment = layout.step();
  call.framework = statement.framework;
  call.device = statement.device;
  return call;
}

}  // namespace

Kernel adopt(const Operator& op, const OwnKernel& own) {
  const Definition& definition = op.definition;
  const Statement& statement = own.statement;
  statement.validate(definition);
  if (statement.paths.empty()) {
    throw UsageError(fmt::format("state the precision path that this {} follows, as in path=bf16",
                                 definition.name));
  }
  Sweep claims;
  const auto taken = values_taken(definition, statement);
  const auto is_shown = [&](const FieldDescription& field) {
    const auto flag = taken.find(std::string(field.shown_with));
    const bool always_on = flag != taken.end() && !flag->second.contains("false");
    return field.shown_by_inputs && (field.shown_with.empty() || always_on);
  };
  for (const auto& [name, values] : taken) {
    claims.push_back({name});
    if (values.size() > 1 && own.receives && !contains(*own.receives, name) &&
        !is_shown(*definition.find(name))) {
      throw UsageError(fmt::format(
          "{0} is swept over {1}, but the function has no parameter {0} to receive it; add one, or "
          "state the one value that it implements",
          name, fmt::join(values, ", ")));
    }
  }
  const auto run = [&definition, statement,
                    function = own.prepare ? own.prepare(statement) : own.run](
                       const Case& c, const Tensors& inputs, const Tensors& outputs) {
    return function(call_of(definition, statement, c, inputs, outputs));
  };
  const auto timer = [&definition, statement, make = own.timer](
                         const Case& c, const Tensors& inputs, const Tensors& outputs) {
    return make(call_of(definition, statement, c, inputs, outputs));
  };
  return {
      .op = definition.name,
      .paths = statement.paths,
      .claims = [claims](const Path&) { return claims; },
      .run = run,
      .deterministic = statement.deterministic,
      .statement = statement,
      .warms_up = true,
      .not_covered = own.not_covered,
      .inspect = own.inspect ? own.inspect : [] { return snapshot_of_process("/proc/self/exe"); },
      .timer = own.timer ? timer : decltype(Kernel::timer)()};
}

Kernel stand_in(const Operator& op, decltype(Kernel::run) run) {
  Sweep claims;
  for (const FieldDescription& field : op.definition.fields)
    claims.push_back({std::string(field.name)});
  return {.op = op.definition.name,
          .claims = [claims](const Path&) { return claims; },
          .run = std::move(run),
          .inspect = [] { return Snapshot(); }};
}

}  // namespace opdiff
