#include <opdiff/jobs/identity/describe.h>

#include <opdiff/check/history.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/identity.h>

#include <fmt/format.h>

namespace opdiff {
namespace {

constexpr FileFormat identity_format{"opdiff-identity", 1};

void keep_a_few(SectionPlan& plan) {
  constexpr Index few = 3;
  if (plan.whole_suite) {
    std::vector<Case> cases = plain_cases(plan, few, 0x1p22);
    if (!cases.empty()) plan.cases = std::move(cases);
    if (std::ssize(plan.cases) > few) plan.cases.erase(plan.cases.begin() + few, plan.cases.end());
  }
  plan.repeats = 1;
  plan.whole_suite = plan.may_explore = plan.shrinks = false;
}

Check check_of(const Section& section, const Settings& facts) {
  const auto ran = std::ranges::count_if(section.results, [](const CaseResult& result) {
    return result.status != Status::unsupported &&
           !contains(result.findings, Kind::crash, &Finding::kind);
  });
  Check check{fmt::format("{} {}", section.op, section.path), Verdict::unjudged};
  const auto stale = std::ranges::find(facts, stale_file, &Setting::value);
  if (ran == 0) {
    check.message = "no case ran to its end, so what it loads on first use may be missing";
  } else if (stale != facts.end()) {
    check.message = fmt::format("{} is {}", stale->name, stale->value);
  } else {
    check.verdict = Verdict::passed;
    check.message = fmt::format("taken after {}", counted(ran, "case"));
  }
  return check;
}

/// Shows once what a target's sections share with each other, and nothing that the host has.
void add_section(std::vector<Part>& parts, const Section& section, const Settings& facts) {
  const std::string heading = "Target " + section.target;
  const bool is_first = parts.back().heading != heading;
  if (is_first) parts.push_back({heading});
  const Check& check = parts.back().checks.emplace_back(check_of(section, facts));
  for (const auto& [name, value] : facts) {
    const Setting* known = find_named(parts.back().facts, name);
    const Setting* above = known != nullptr ? known : find_named(parts[0].facts, name);
    if (above != nullptr && above->value == value) continue;
    parts.back().facts.push_back(
        {known == nullptr ? name : fmt::format("{} ({})", name, check.name), value});
  }
}

}  // namespace

Document describe_identity(const Request& request, const Observer& observer) {
  if (request.targets.empty() && (!request.ops.empty() || !request.paths.empty() ||
                                  !request.cases.empty() || !request.sweep.empty()))
    throw UsageError("to choose cases, name a target with --target");
  Plan plan = request.targets.empty() && request.suite.empty() ? empty_plan() : make_plan(request);
  for (SectionPlan& section : plan.sections) keep_a_few(section);
  const Report report = run(plan, observer);

  const Settings host = facts_of(report.identity);
  Document document{"opdiff identity", Verdict::passed, "this host's identity"};
  document.parts = {{.heading = "Host", .facts = host}};
  Json sections = Json::array();
  for (const Section& section : report.sections) {
    const Settings facts = facts_of(section);
    add_section(document.parts, section, facts);
    sections.push_back({{"target", section.target},
                        {"op", section.op},
                        {"path", section.path},
                        {"identity", object_of(facts)}});
  }
  if (!sections.empty()) {
    document.verdict = verdict_of(document.parts);
    document.summary =
        document.verdict == Verdict::passed
            ? fmt::format("the identity of this host and {}, whose results were not judged",
                          counted(std::ssize(document.parts) - 1, "target"))
            : "a target's identity is incomplete";
  }
  document.json = json_text(identity_format.with({{"verdict", name_of(document.verdict)},
                                                  {"identity", object_of(host)},
                                                  {"sections", sections}}));
  return document;
}

}  // namespace opdiff
