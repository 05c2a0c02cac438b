#include <opdiff/jobs/recording/recording.h>

#include <opdiff/check/own.h>
#include <opdiff/core/hash.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff {
namespace {

constexpr Index calls_per_input = 3;
constexpr Index most_results = 1024;

Index elements_of(const std::vector<TensorSpec>& specs) {
  Index count = 0;
  for (const TensorSpec& spec : specs) count += element_count(spec.shape);
  return count;
}

/// From the larger half by their inputs: long sums are where real hardware differs from a model.
std::vector<Case> few_cases(const SectionPlan& section) {
  std::map<std::string, std::vector<std::pair<Index, std::size_t>>> by_inputs;
  for (std::size_t i = 0; i < section.cases.size(); ++i) {
    const Signature signature = section.op->definition.signature(section.cases[i]);
    if (elements_of(signature.outputs) > most_results) continue;
    by_inputs[section.cases[i].inputs].emplace_back(-elements_of(signature.inputs), i);
  }
  std::vector<Case> cases;
  for (auto& [inputs, order] : by_inputs) {
    std::ranges::sort(order);
    for (const Index i : evenly_spaced(ceil_div(std::ssize(order), 2), calls_per_input)) {
      cases.push_back(section.cases[order[i].second]);
    }
  }
  if (cases.empty()) {
    throw UsageError(fmt::format(
        "no {} case has at most {} results; to record a larger one, give it with --case",
        section.kernel.op, most_results));
  }
  return cases;
}

Kernel playback(const RecordedSection& section) {
  const auto run = [calls = section.calls](const Case& c, const Tensors&, const Tensors& outputs) {
    const auto call = std::ranges::find(calls, to_text(c),
                                        [](const RecordedCall& other) { return to_text(other.c); });
    for (const auto& [name, tensor] : outputs) copy_elements(call->outputs[name], tensor);
    return Outcome(Computed{call->details});
  };
  Kernel kernel = stand_in(find_operator(section.calls[0].c.op), run);
  kernel.reentrant = true;
  kernel.identity = section.identity;
  return kernel;
}

}  // namespace

Recorder::Recorder(Plan& plan) {
  for (SectionPlan& section : plan.sections) {
    if (section.whole_suite) section.cases = few_cases(section);
    section.gaps.clear();
    section.may_explore = false;
    section.kernel.reentrant = false;
    section.kernel.run = [kept = outputs_, target = section.target, run = section.kernel.run](
                             const Case& c, const Tensors& inputs, const Tensors& outputs) {
      Outcome outcome = run(c, inputs, outputs);
      (*kept)[{target, to_text(c)}] = outputs;
      return outcome;
    };
  }
}

const Recording& Recorder::add(const Section& section) {
  RecordedSection recorded{section.target, section.identity};
  for (const CaseResult& result : section.results) {
    const auto kept = outputs_->extract({section.target, result.text});
    if (kept.empty() || !result.reason.empty()) continue;
    recorded.calls.push_back(
        {read_case(result.text), result.input_hash, result.details, kept.mapped()});
  }
  if (!recorded.calls.empty()) recording_.sections.push_back(std::move(recorded));
  return recording_;
}

Plan plan_replay(const std::vector<Recording>& recordings) {
  Plan plan = empty_plan();
  for (const Recording& recording : recordings) {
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
