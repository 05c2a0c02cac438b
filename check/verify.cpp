#include <opdiff/check/verify.h>

#include <opdiff/check/diagnose/diagnose.h>
#include <opdiff/check/non_finite.h>
#include <opdiff/check/outputs.h>
#include <opdiff/check/reading.h>
#include <opdiff/check/run.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/core/values.h>

#include <fmt/format.h>

namespace opdiff {
namespace {

/// A choice for one option under which the results have their right shapes and formats.
std::string fitting_option(const Definition& definition, const Case& c,
                           const std::vector<Returned>& results) {
  for (const FieldDescription& field : definition.fields) {
    for (const std::string_view choice : field.choices) {
      Case other = c;
      assign(other.settings, field.name, choice);
      try {
        definition.validate(other.settings, c.path);
      } catch (const UsageError&) {
        continue;
      }
      const std::vector<TensorSpec> specs = definition.signature(other).outputs;
      const auto fits = [](const TensorSpec& spec, const Returned& result) {
        return !misfit(spec.name, result, {nullptr, spec.dtype, spec.shape});
      };
      if (std::ranges::equal(specs, results, fits)) return fmt::format("{}={}", field.name, choice);
    }
  }
  return "";
}

struct Judged {
  Evidence evidence;
  CaseResult result;
  bool has_its_tensors;
};

Judged judge_results(const Operator& op, const Statement& statement, const GivenInputs& inputs,
                     const std::vector<Returned>& results) {
  const Stopwatch stopwatch;
  const Reading reading = read_call(op.definition, statement, inputs, results);
  const Signature& signature = reading.signature;
  statement.layout.require_known({signature});
  if (results.size() != signature.outputs.size()) {
    throw UsageError(fmt::format("{} with these options has {}, not {}", reading.c.op,
                                 counted(std::ssize(signature.outputs), "result"), results.size()));
  }

  CaseResult result{to_text(reading.c), reading.c.inputs};
  Tensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const TensorSpec& spec = signature.outputs[i];
    const Tensor like{nullptr, spec.dtype, spec.shape, spec.shape};
    if (const auto& given = results[i].tensor) {
      const Tensor tensor = in_usual_order(statement.layout, spec, *given);
      outputs.assign(spec.name, taken_as(spec.dtype, along_rows(tensor)));
      if (!misfit(spec.name, {tensor}, like)) continue;
    }
    // Said in the caller's own order of axes.
    if (auto finding = misfit(spec.name, results[i], like.permute(statement.layout.order_of(spec))))
      add_finding(result, *finding);
  }
  // A bias of zeros or weights of 1 are no reason to doubt the rest.
  Tensors essential;
  for (const auto& [name, tensor] : reading.inputs) {
    const TensorSpec& spec = signature.input(name);
    const bool is_parameter =
        spec.is_auxiliary || (spec.shape.size() == 1 && !is_integer(spec.dtype));
    if (!is_parameter && !contains(op.definition.optional_inputs(), name))
      essential.assign(name, tensor);
  }
  Expectations expectations;
  const bool has_its_tensors = result.findings.empty();
  if (const std::string option =
          has_its_tensors ? "" : fitting_option(op.definition, reading.c, results);
      !option.empty()) {
    result.findings[0].message += fmt::format("; if that is meant, state {}", option);
  }
  if (has_its_tensors) {
    if (op.definition.blank) {
      for (const TensorSpec& spec : signature.outputs)
        outputs.assign(spec.name, copy_of(outputs[spec.name]));
      op.definition.blank(reading.c, reading.inputs, outputs);
    }
    if (op.rule) {
      judge_by_rule(op, reading.c, signature, reading.inputs, outputs, result);
    } else if (!passes_screen(op, reading.c, reading.inputs, essential, outputs, result)) {
      expectations = op.expectations(reading.c, reading.inputs);
      judge_numerics(signature, expectations, outputs, result);
    }
  }
  set_status(reading.inputs, essential, expectations, result);
  mistrust_non_finite(outputs, result);
  result.seconds = stopwatch.seconds();
  return {{reading.c, reading.inputs, outputs}, std::move(result), has_its_tensors};
}

}  // namespace

Tensors reference_of(const Operator& op, const Statement& statement, const GivenInputs& inputs) {
  const FloatMode mode;
  const Reading reading = read_call(op.definition, statement, inputs, {});
  statement.layout.require_known({reading.signature});
  const Tensors all = op.reference(reading.c, reading.inputs);
  Tensors results;
  for (const TensorSpec& spec : reading.signature.outputs) {
    const Tensor& result = all[spec.name];
    results.assign(spec.name, (is_integer(spec.dtype) ? converted(result, spec.dtype) : result)
                                  .permute(statement.layout.order_of(spec)));
  }
  return results;
}

CaseResult judge_given(const Operator& op, const Statement& statement, const GivenInputs& inputs,
                       const std::vector<Returned>& results) {
  const FloatMode mode;
  return judge_results(op, statement, inputs, results).result;
}

Report verify(const Operator& op, const Statement& statement, const GivenInputs& inputs,
              const std::vector<Returned>& results) {
  const FloatMode mode;
  auto [evidence, result, has_its_tensors] = judge_results(op, statement, inputs, results);
  Report report = report_on_given("verify", evidence.c, std::move(result));
  if (has_its_tensors && report.verdict() == Verdict::failed)
    diagnose(op, {evidence}, report.sections[0]);
  report.sections[0].not_covered.emplace_back(
      "no guards applied, since the call had been made already");
  return report;
}

}  // namespace opdiff
