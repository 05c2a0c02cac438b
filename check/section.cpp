#include <opdiff/check/section.h>

#include <opdiff/check/diagnose/causes.h>
#include <opdiff/check/diagnose/diagnose.h>
#include <opdiff/check/diagnose/shrink.h>
#include <opdiff/check/history.h>
#include <opdiff/check/invariance.h>
#include <opdiff/check/judge.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/hash.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/core/threads.h>
#include <opdiff/targets/registry.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>
#include <tuple>
#include <utility>

namespace opdiff {
namespace {

/// As many cases as are held in memory together.
Index batch_size(const Operator& op, std::span<const Case> cases) {
  constexpr double most_bytes = 0x1p29;
  const Index most_cases = std::min<Index>(std::ssize(cases), Index{32} * thread_count());
  double bytes = 0;
  for (Index i = 0; i < most_cases; ++i) {
    bytes += op.definition.signature(cases[i]).memory_needed();
    if (bytes > most_bytes) return std::max<Index>(i, 1);
  }
  return most_cases;
}

/// A case needs a warm-up of its own only if no later one brings fresh values to its shape. A few
/// more get one, since only that shows where stale values came from.
std::vector<WarmUp> plan_warm_ups(const SectionPlan& plan) {
  std::vector<WarmUp> warm_ups(plan.cases.size(), WarmUp::none);
  if (!plan.kernel.warms_up) return warm_ups;
  std::map<std::string, std::vector<std::size_t>> by_settings;
  for (std::size_t i = 0; i < plan.cases.size(); ++i) {
    const Case& c = plan.cases[i];
    by_settings[to_text({c.op, c.path, c.settings})].push_back(i);
  }
  for (const auto& [settings, places] : by_settings) {
    const bool is_probe = plan.op->fixtures.probe_of(plan.cases[places.back()]) != nullptr;
    if (places.size() == 1 || is_probe || hash_text(settings) % 4 == 0)
      warm_ups[places.back()] = WarmUp::first;
  }
  return warm_ups;
}

/// Gives the evidence of each case, where there is any.
std::vector<std::optional<Evidence>> run_batch(const SectionPlan& plan, std::span<const Case> cases,
                                               const WarmUp* warm_ups, CaseResult* results) {
  const Index count = std::ssize(cases);
  std::vector<std::optional<Evidence>> evidence(count);
  const auto prepare = [&](Index i) {
    return std::make_unique<Trial>(*plan.op, plan.kernel, cases[i], plan.repeats, warm_ups[i]);
  };
  const auto judge = [&](Index i, const Trial& trial) {
    results[i] = trial.judge(&evidence[i]);
    if (plan.on_judged && trial.outputs() != nullptr)
      plan.on_judged(
          {cases[i], trial.inputs(), *trial.outputs(), trial.expectations(), results[i]});
  };
  if (plan.kernel.reentrant) {
    parallel_for(count, [&](Index i) {
      const auto trial = prepare(i);
      trial->call_kernel();
      judge(i, *trial);
    });
    return evidence;
  }
  std::vector<std::unique_ptr<Trial>> trials(count);
  parallel_for(count, [&](Index i) { trials[i] = prepare(i); });
  for (const auto& trial : trials) trial->call_kernel();
  parallel_for(count, [&](Index i) { judge(i, *std::exchange(trials[i], nullptr)); });
  return evidence;
}

/// Of each family and probe, so many failures are kept for the diagnosis, and a large one only if
/// it is the first.
void keep(const Operator& op, Evidence found, std::vector<Evidence>& kept) {
  const auto others = std::ranges::count(kept, found.c.inputs,
                                         [](const Evidence& other) { return other.c.inputs; });
  if (others == 0 || (others < 64 && op.definition.signature(found.c).memory_needed() < 0x1p24))
    kept.push_back(std::move(found));
}

/// Fills `not_covered`, and says whether too little was judged for a pass.
bool note_gaps(const SectionPlan& plan, Section& section) {
  std::map<std::string, Index> skips;
  Index unsteady = 0;
  for (const CaseResult& result : section.results) {
    if (!result.reason.empty())
      ++skips[fmt::format("{}: {}", name_of(result.status), result.reason)];
    unsteady += static_cast<Index>(result.repeats_differ && result.status != Status::failed);
  }
  for (const auto& [reason, count] : skips) {
    section.not_covered.push_back(fmt::format("{} {}", counted(count, "case"), reason));
  }
  if (unsteady > 0) {
    section.not_covered.push_back(
        fmt::format("determinism is not claimed, and repeats gave other bits in {}",
                    counted(unsteady, "case")));
  }
  if (!plan.whole_suite) return section.count(Status::passed) < std::ssize(section.results);

  std::vector<std::string_view> unjudged;
  bool skipped_whole = false;
  for (const std::string_view inputs : plan.op->fixtures.input_names()) {
    const auto has = [&](Status status) {
      return std::ranges::any_of(section.results, [&](const CaseResult& result) {
        return result.inputs == inputs && result.status == status;
      });
    };
    if (has(Status::passed) || has(Status::failed)) continue;
    if (has(Status::unsupported) || has(Status::mistrusted)) unjudged.push_back(inputs);
    skipped_whole |= has(Status::unsupported);
  }
  if (!unjudged.empty()) {
    section.not_covered.push_back(
        fmt::format("no case was judged of: {}", fmt::join(unjudged, ", ")));
  }
  // A family that cannot fail at the sizes asked for is no fault of the kernel's, if another can.
  return skipped_whole || std::ranges::none_of(section.results, [](const CaseResult& result) {
           return result.status == Status::passed && !result.measurements.empty();
         });
}

}  // namespace

Section conclude(const SectionPlan& plan, std::vector<CaseResult> results) {
  Section section{plan.target, plan.op->definition.name, std::string(plan.path.name)};
  section.identity = plan.kernel.identity;
  section.snapshot = inspect(plan.kernel);
  section.options = plan.options;
  section.results = std::move(results);
  section.causes = causes_of(section.results, plan.op->fixtures);
  section.verdict = (!plan.is_shard && note_gaps(plan, section)) || !plan.complete
                        ? Verdict::unjudged
                        : Verdict::passed;
  if (!section.causes.empty()) section.verdict = Verdict::failed;
  for (const auto* gaps : {&plan.gaps, &plan.kernel.not_covered})
    section.not_covered.insert(section.not_covered.end(), gaps->begin(), gaps->end());
  return section;
}

Section run_section(const SectionPlan& plan, const std::function<void(Index)>& on_progress) {
  const FloatMode mode;
  const Stopwatch stopwatch;
  const std::vector<WarmUp> warm_ups = plan_warm_ups(plan);
  std::optional<Canaries> canaries;
  if (plan.may_explore && plan.whole_suite) canaries.emplace(plan);
  std::vector<CaseResult> results(plan.cases.size());
  std::vector<Evidence> evidence;
  for (std::size_t done = 0; done < results.size();) {
    const std::span<const Case> rest = std::span(plan.cases).subspan(done);
    const Index count = batch_size(*plan.op, rest);
    for (std::optional<Evidence>& found :
         run_batch(plan, rest.first(count), &warm_ups[done], &results[done])) {
      if (found) keep(*plan.op, std::move(*found), evidence);
    }
    done += count;
    if (plan.stops_early && contains(results, Status::failed, &CaseResult::status))
      results.resize(done);
    if (on_progress) on_progress(count);
  }
  if (const std::optional<CaseResult> failure =
          canaries ? canaries->first_failure() : std::nullopt) {
    const auto later = std::ranges::find(results, failure->text, &CaseResult::text);
    if (later != results.end() && later->status != Status::failed) *later = *failure;
    if (later == results.end() && plan.is_shard) results.push_back(*failure);
  }
  const std::vector<CaseResult> changed =
      canaries ? canaries->changed() : std::vector<CaseResult>();
  results.insert(results.end(), changed.begin(), changed.end());
  Section section = conclude(plan, std::move(results));
  if (!changed.empty()) {
    // It explains the other findings, none of which may reproduce alone.
    std::erase_if(section.causes,
                  [](const Cause& cause) { return !is_of_a_guard(cause.finding.kind); });
    section.causes.insert(section.causes.begin(),
                          {changed[0].findings[0], changed[0].text, std::ssize(changed)});
  }
  if (section.verdict == Verdict::failed) {
    diagnose(*plan.op, evidence, section);
    if (plan.shrinks) confirm_advice(plan, section);
    if (plan.may_explore && plan.shrinks) shrink(plan, section);
  }
  if (plan.whole_suite && plan.kernel.statement.invariant)
    section.invariance = check_invariance(plan);
  section.seconds = stopwatch.seconds();
  return section;
}

}  // namespace opdiff
