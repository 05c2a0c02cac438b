#include <opdiff/jobs/recording/recording.h>

#include <opdiff/check/judge.h>
#include <opdiff/core/hash.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff {
namespace {

constexpr Index calls_per_input = 2;
constexpr Index most_results = 1024;

Index elements_of(const std::vector<TensorSpec>& specs) {
  Index count = 0;
  for (const TensorSpec& spec : specs) count += element_count(spec.shape);
  return count;
}

/// Large inputs first: the long sums are where real hardware differs from a model of it.
std::vector<Case> candidates(const SectionPlan& section) {
  std::vector<std::pair<Index, std::size_t>> order;
  for (std::size_t i = 0; i < section.cases.size(); ++i) {
    const Signature signature = section.op->definition.signature(section.cases[i]);
    if (section.whole_suite && elements_of(signature.outputs) > most_results) continue;
    order.emplace_back(-elements_of(signature.inputs), i);
  }
  std::ranges::sort(order);
  std::vector<Case> cases;
  cases.reserve(order.size());
  for (const auto& entry : order) cases.push_back(section.cases[entry.second]);
  return cases;
}

RecordedSection record_section(const SectionPlan& section, std::vector<std::string>& gaps) {
  RecordedSection recorded{section.target, section.kernel.identity};
  for (const Case& c : candidates(section)) {
    const auto alike = [&](const RecordedCall& call) { return call.c.inputs == c.inputs; };
    if (std::ranges::count_if(recorded.calls, alike) == calls_per_input) continue;
    std::optional<Tensors> results;
    Kernel watched = section.kernel;
    watched.run = [&](const Case& given, const Tensors& inputs, const Tensors& outputs) {
      Outcome outcome = section.kernel.run(given, inputs, outputs);
      results = outputs;
      return outcome;
    };
    const CaseResult result = judge_case(*section.op, watched, c, 1);
    if (!result.reason.empty()) continue;
    if (results) {
      recorded.calls.push_back({c, result.input_hash, result.details, *results});
    } else {
      gaps.push_back(
          fmt::format("{} {}: {}", section.target, result.text, result.findings[0].message));
    }
  }
  return recorded;
}

Kernel playback(const RecordedSection& section) {
  Sweep claims;
  for (const FieldDescription& field : find_operator(section.calls[0].c.op).definition.fields) {
    claims.push_back({std::string(field.name), {}});
  }
  const auto run = [calls = section.calls](const Case& c, const Tensors&, const Tensors& outputs) {
    const auto call = std::ranges::find(calls, to_text(c),
                                        [](const RecordedCall& other) { return to_text(other.c); });
    for (const auto& [name, tensor] : outputs) copy_elements(call->outputs[name], tensor);
    return Outcome(Computed{call->details});
  };
  return {.op = section.calls[0].c.op,
          .claims = [=](const Path&) { return claims; },
          .run = run,
          .reentrant = true,
          .identity = section.identity};
}

}  // namespace

Recording record(const Plan& plan) {
  Recording recording;
  for (const SectionPlan& section : plan.sections) {
    RecordedSection recorded = record_section(section, recording.gaps);
    if (!recorded.calls.empty()) recording.sections.push_back(std::move(recorded));
  }
  if (recording.sections.empty()) {
    throw UsageError(
        fmt::format("nothing was recorded: no case with at most {} results ran", most_results));
  }
  return recording;
}

Plan plan_replay(const std::vector<Recording>& recordings) {
  Plan plan = empty_plan();
  for (const Recording& recording : recordings) {
    plan.report.not_covered.insert(plan.report.not_covered.end(), recording.gaps.begin(),
                                   recording.gaps.end());
    for (const RecordedSection& section : recording.sections) {
      const Operator& op = find_operator(section.calls[0].c.op);
      std::vector<Case> cases;
      for (const RecordedCall& call : section.calls) {
        if (hash_tensors(op.fixtures.inputs_of(call.c)) != call.input_hash) {
          throw UsageError(fmt::format("'{}' was recorded on other inputs than opdiff makes for it",
                                       to_text(call.c)));
        }
        cases.push_back(call.c);
      }
      plan.sections.push_back(
          {section.target, &op, playback(section), cases[0].path, cases, 2, false});
    }
  }
  return plan;
}

}  // namespace opdiff
