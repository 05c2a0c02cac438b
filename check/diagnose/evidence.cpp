#include <opdiff/check/diagnose/evidence.h>

#include <opdiff/check/outputs.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/compare.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace opdiff {
namespace {

bool has_tensors_of(const Signature& signature, const Evidence& evidence) {
  const auto is_among = [](const Tensors& tensors, const TensorSpec& spec) {
    return tensors.find(spec.name) != nullptr && tensors[spec.name].shape == spec.shape;
  };
  return signature.outputs.size() == evidence.outputs.size() &&
         std::ranges::all_of(
             signature.inputs,
             [&](const TensorSpec& spec) { return is_among(evidence.inputs, spec); }) &&
         std::ranges::all_of(signature.outputs, [&](const TensorSpec& spec) {
           const DType held =
               is_among(evidence.outputs, spec) ? evidence.outputs[spec.name].dtype : DType::tf32;
           return held == spec.dtype || held == DType::fp64;
         });
}

}  // namespace

CaseResult judge_again(const Operator& op, const Evidence& evidence) try {
  const auto& [c, inputs, outputs, is_probe] = evidence;
  op.definition.validate(c.settings, c.path);
  const Signature signature = op.definition.signature(c);
  if (!has_tensors_of(signature, evidence)) return {.status = Status::unsupported};
  CaseResult result;
  if (op.rule) {
    judge_by_rule(op, c, signature, inputs, outputs, result);
    set_status(inputs, {}, {}, result);
    return result;
  }
  const Expectations expectations = op.expectations(c, inputs);
  for (const Expectation& expectation : expectations)
    result.measurements.push_back(measure(expectation, outputs[expectation.name]));
  if (!std::ranges::all_of(result.measurements, passes)) result.findings.emplace_back();
  set_status({}, {}, expectations, result);
  return result;
} catch (const UsageError&) {
  return {.status = Status::unsupported};
}

double worst_share(const CaseResult& result) {
  double worst = 0;
  for (const Measurement& measurement : result.measurements) {
    for (const Statistic& statistic : measurement.statistics)
      worst = std::max(worst, statistic.share());
  }
  return worst;
}

Errors::Errors(const Operator& op, const Evidence& evidence) {
  const Signature signature = op.definition.signature(evidence.c);
  const Ruling ruling = op.rule
                            ? op.rule(evidence.c, evidence.inputs, evidence.outputs)
                            : Ruling{.expectations = op.expectations(evidence.c, evidence.inputs)};
  if (ruling.mismatch) {
    spec = signature.output(ruling.mismatch->tensor);
    expected = read_values(ruling.expected[spec.name]);
    ratios.resize(expected.size());
    for (const Index i : ruling.mismatch->elements)
      ratios[i] = std::numeric_limits<double>::infinity();
  }
  for (std::size_t i = 0; i < ruling.expectations.size() && ratios.empty(); ++i) {
    const Expectation& expectation = ruling.expectations[i];
    if (i + 1 < ruling.expectations.size() &&
        passes(measure(expectation, evidence.outputs[expectation.name])))
      continue;
    spec = signature.output(expectation.name);
    expected = read_values(expectation.whole().reference);
    ratios = excess_ratios(expectation, evidence.outputs[spec.name]);
  }
  observed = read_values(evidence.outputs[spec.name]);
}

std::vector<Index> Errors::above(double threshold) const {
  std::vector<Index> elements;
  for (Index i = 0; i < std::ssize(ratios); ++i) {
    if (ratios[i] > threshold) elements.push_back(i);
  }
  return elements;
}

double Errors::relative() const {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < ratios.size(); ++i) {
    if (std::isfinite(expected[i])) size += expected[i] * expected[i];
    if (ratios[i] > 0) error += (observed[i] - expected[i]) * (observed[i] - expected[i]);
  }
  return std::isfinite(error) ? std::sqrt(error / size) : std::numeric_limits<double>::infinity();
}

double Errors::gain(Index first, Index count) const {
  double product = 0;
  double norm = 0;
  for (Index i = first; i < first + count; ++i) {
    if (!std::isfinite(observed[i] * expected[i])) continue;
    product += observed[i] * expected[i];
    norm += expected[i] * expected[i];
  }
  return norm > 0 ? product / norm : 1;
}

Inquiry::Inquiry(const Operator& judged, const std::vector<Evidence>& all,
                 const std::vector<CaseResult>& results)
    : op(judged) {
  for (const CaseResult& result : results) {
    const bool failed = result.status == Status::failed;
    if (contains(op.fixtures.probes, result.inputs, &Probe::name) && !op.rule) {
      probes_ran = true;
      probes_failed |= failed;
    } else if (failed && !contains(failed_families, result.inputs)) {
      failed_families.push_back(result.inputs);
    }
  }
  const std::string_view first = name_of(op.fixtures.families[0]);
  first_family_passed =
      contains(results, first, &CaseResult::inputs) && !contains(failed_families, first);

  std::map<std::string, std::vector<const Evidence*>> by_family;
  for (const Evidence& evidence : all) {
    if (!evidence.is_probe)
      by_family[failures.emplace_back(&evidence)->c.inputs].push_back(&evidence);
  }
  const auto by_size = [](const Evidence* evidence) {
    return std::pair(evidence->size(), evidence);
  };
  for (auto& [family, own] : by_family) {
    // The smallest outputs fit many causes by chance.
    std::ranges::sort(own, {}, by_size);
    const Index skipped = std::ssize(own) / 4;
    const Index count = family == first || by_family.size() < 3 ? 6 : 2;
    for (const Index i : evenly_spaced(std::ssize(own) - skipped - (skipped / 2), count))
      witnesses.push_back(own[skipped + i]);
  }
  std::ranges::sort(witnesses, {}, by_size);
  for (const Evidence* witness : witnesses) errors.emplace_back(op, *witness);
}

bool Inquiry::is_cured_by(const std::function<void(Evidence&)>& change) const {
  Index trusted = 0;
  for (const Evidence* witness : witnesses) {
    Evidence changed = *witness;
    change(changed);
    const auto same = [](const Tensors& a, const Tensors& b) {
      return std::ranges::equal(
          a, b, {}, [](auto& x) { return x.tensor.data; }, [](auto& x) { return x.tensor.data; });
    };
    if (to_text(changed.c) == to_text(witness->c) && same(changed.inputs, witness->inputs) &&
        same(changed.outputs, witness->outputs))
      return false;
    const Status status = judge_again(op, changed).status;
    if (status == Status::failed || status == Status::unsupported) return false;
    if (status == Status::passed) trusted += witness->size();
  }
  constexpr Index too_few = 4;
  return trusted > too_few;
}

}  // namespace opdiff
