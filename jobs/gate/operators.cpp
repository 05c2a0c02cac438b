// The cases of an operator suite: the hash of each result, and the usual judgement of it.
#include <opdiff/jobs/gate/observe.h>

#include <opdiff/core/sha256.h>
#include <opdiff/jobs/gate/facts.h>

#include <fmt/format.h>

#include <mutex>
#include <set>

namespace opdiff::gate {
namespace {

std::string note_on(const CaseResult& result) {
  if (result.status != Status::passed)
    return fmt::format("{}: {}", name_of(result.status), result.reason);
  double share = -1;
  for (const Measurement& measurement : result.measurements) {
    for (const Statistic& statistic : measurement.statistics)
      share = std::max(share, statistic.share());
  }
  return share < 0 ? "exact" : fmt::format("{:.2f} of the limit", share);
}

Observation observation_of(const CaseResult& result, std::vector<Content> outputs) {
  Observation seen{{{"input", result.input_hash}, std::move(outputs), note_on(result)}};
  seen.repeats_differ = result.repeats_differ;
  seen.seconds = result.seconds;
  if (result.status == Status::failed) {
    const Finding& finding = result.findings.at(0);
    seen.wrong = fmt::format("{}: {}", name_of(finding.kind), finding.message);
  }
  return seen;
}

}  // namespace

std::map<std::string, Observation> observe_operators(
    Plan plan, const std::function<bool(const std::string&)>& wanted, Facts& facts,
    const std::function<void(const std::string&)>& on_progress) {
  std::map<std::string, Observation> all;
  std::set<std::string> taken;
  for (SectionPlan& section : plan.sections) {
    std::erase_if(section.cases, [&](const Case& c) {
      return !wanted(to_text(c)) || !taken.insert(to_text(c)).second;
    });
    if (section.cases.empty()) continue;
    on_progress(fmt::format("{} {}", section.kernel.op, section.path.name));
    std::mutex mutex;
    std::map<std::string, std::vector<Content>> outputs;
    section.whole_suite = section.may_explore = section.shrinks = false;
    section.on_judged = [&](const JudgedCall& call) {
      std::vector<Content> hashes;
      for (const auto& [name, tensor] : call.outputs) {
        const Tensor elements = contiguous(tensor);
        hashes.push_back({name, sha256({elements.as<const char>(), elements.bytes()})});
      }
      const std::scoped_lock lock(mutex);
      outputs[call.result.text] = std::move(hashes);
    };
    const Section judged = run_section(section);
    for (const CaseResult& result : judged.results)
      all[result.text] = observation_of(result, std::move(outputs[result.text]));
    add_facts(facts, facts_of_kernel(judged));
  }
  return all;
}

}  // namespace opdiff::gate
