#include <opdiff/jobs/signoff/migration.h>

#include <opdiff/core/hash.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/signoff/accuracy.h>
#include <opdiff/jobs/signoff/subject.h>

#include <fmt/format.h>

#include <mutex>
#include <set>

namespace opdiff {
namespace {

/// Whether a case of another kernel's suite is within what this one states.
bool takes(const SectionPlan& plan, const Case& c) {
  const Definition& definition = plan.op->definition;
  const auto is_met = [&](const Range& range) {
    return std::ranges::any_of(range.values, [&](const std::string& value) {
      Case stated = c;
      assign(stated.settings, range.name, value);
      try {
        stated.settings = definition.validate(stated.settings, c.path);
      } catch (const UsageError&) {
        return false;
      }
      return to_text(stated) == to_text(c);
    });
  };
  const Sweep claims = plan.kernel.claims(c.path);
  const auto is_claimed = [&](const Setting& setting) {
    return !definition.find(setting.name)->needs_claim ||
           contains(claims, setting.name, &Range::name);
  };
  const Statement& statement = plan.kernel.statement;
  return c.far.empty() && std::ranges::all_of(c.settings, is_claimed) &&
         std::ranges::all_of(statement.sweep, is_met) && statement.objection(definition, c).empty();
}

/// Gives `to` the cases of `from` that it takes and lacks.
void share_cases(const SectionPlan& from, SectionPlan& to) {
  std::set<std::string> known;
  for (const Case& c : to.cases) known.insert(to_text(c));
  for (const Case& c : from.cases) {
    if (!known.contains(to_text(c)) && takes(to, c)) to.cases.push_back(c);
  }
}

/// Keeps the old kernel's results until the new one's arrive.
class Gauge {
 public:
  void keep(const JudgedCall& call) {
    Tensors copies;
    for (const auto& [name, tensor] : call.outputs) copies.assign(name, copy_of(tensor));
    const std::scoped_lock lock(mutex_);
    old_[call.result.text] = std::move(copies);
  }

  void compare(const JudgedCall& call) {
    const auto old = old_.find(call.result.text);
    if (old == old_.end()) return;
    const bool same = hash_tensors(old->second) == hash_tensors(call.outputs);
    const Tensors exact = references_of(call.expectations);
    const auto between = squares_between(call.outputs, old->second, call.expectations);
    const auto own = squares_between(call.outputs, exact, call.expectations);
    const auto of_old = squares_between(old->second, exact, call.expectations);
    const std::scoped_lock lock(mutex_);
    ++distance_.cases;
    distance_.identical += static_cast<Index>(same);
    if (between.empty()) return;
    between_.add(call.result.text, between);
    own_.add(call.result.text, own);
    of_old_.add(call.result.text, of_old);
  }

  Distance result(const Section& old, const Section& now) {
    distance_.from = old.target;
    distance_.between = between_.median();
    distance_.own_error = own_.median();
    distance_.old_error = of_old_.median();
    distance_.largest = between_.largest().error;
    distance_.largest_case = between_.largest().case_text;
    const bool old_fails = old.verdict == Verdict::failed;
    if (now.verdict == Verdict::failed) {
      distance_.at_fault = old_fails ? "both" : "new";
    } else if (old_fails) {
      distance_.at_fault = "old";
    } else {
      const bool is_known = old.verdict == Verdict::passed && now.verdict == Verdict::passed;
      distance_.at_fault = is_known && distance_.cases > 0 ? "neither" : "unknown";
    }
    return distance_;
  }

 private:
  std::map<std::string, Tensors> old_;
  Distance distance_;
  ErrorTally between_;
  ErrorTally own_;
  ErrorTally of_old_;
  std::mutex mutex_;
};

SectionPlan counterpart(Request request, const std::string& old, SectionPlan& now) {
  request.targets = {old};
  request.ops = {now.kernel.op};
  request.paths = {std::string(now.path.name)};
  if (!request.cases.empty()) request.cases = {to_text(now.cases[0])};
  std::erase_if(request.sweep, [&](const Range& range) {
    const std::string name = setting_named_by(range);
    return !name.empty() && now.op->definition.find(name) == nullptr;
  });
  if (now.own_op == nullptr) request.tolerance.clear();
  SectionPlan before = plan_subjects(request).sections.at(0);
  // Shapes cost a kernel that compiles for each, but a folder's cases are all that it has.
  const bool is_folder = names_a_folder(old);
  if (is_folder || now.kernel.max_shapes + now.kernel.statement.max_shapes == 0)
    share_cases(before, now);
  if (!is_folder) share_cases(now, before);
  return before;
}

}  // namespace

Report run_against(const Request& request, const std::string& old, const std::string& program,
                   const std::function<Observer(const Report&)>& observe) {
  Plan plan = plan_subjects(request);
  plan.report.program = program;
  std::vector<std::optional<SectionPlan>> olds;
  std::vector<std::string> troubles;
  for (SectionPlan& section : plan.sections) {
    try {
      olds.emplace_back(counterpart(request, old, section));
    } catch (const UsageError& error) {
      olds.emplace_back();
      section.gaps.push_back(fmt::format("no comparison: {}", troubles.emplace_back(error.what())));
    }
  }
  if (troubles.size() == olds.size()) throw UsageError(troubles[0]);

  Report report = plan.report;
  const Observer observer = observe(report);
  const auto judge = [&](const SectionPlan& section) {
    return run({{section}, plan.report}, {observer.on_progress}).sections[0];
  };
  const auto add = [&](const Section& section) {
    if (observer.on_section) observer.on_section(section);
    report.sections.push_back(section);
  };
  for (std::size_t i = 0; i < olds.size(); ++i) {
    SectionPlan& section = plan.sections[i];
    std::optional<SectionPlan>& before = olds[i];
    if (!before) {
      add(judge(section));
      continue;
    }
    Gauge gauge;
    before->on_judged = std::bind_front(&Gauge::keep, &gauge);
    section.on_judged = std::bind_front(&Gauge::compare, &gauge);
    add(judge(*before));
    Section now = judge(section);
    const Distance& distance = now.distance.emplace(gauge.result(report.sections.back(), now));
    if (distance.cases == 0 && now.verdict == Verdict::passed) {
      now.verdict = Verdict::unjudged;
      now.not_covered.insert(now.not_covered.begin(), "the two kernels computed no case in common");
    }
    add(now);
  }
  return report;
}

}  // namespace opdiff
