#include <opdiff/jobs/signoff/calibrate.h>

#include <opdiff/check/calibrated.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/signoff/checks_json.h>
#include <opdiff/jobs/signoff/fit.h>
#include <opdiff/jobs/signoff/slips.h>
#include <opdiff/jobs/signoff/subject.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <deque>
#include <set>

namespace opdiff {
namespace {

constexpr FileFormat outcome_format{"opdiff-calibration", 1};

/// One operator on one path, over all seeds.
struct Subject {
  explicit Subject(const SectionPlan& plan)
      : op(*plan.op), path(plan.path.name), fit(*plan.op, plan.path) {}

  const Operator& op;
  std::string path;
  ToleranceFit fit;
  std::vector<Case> cases;
  std::optional<Check> objection;
  std::string diagnosis;  ///< empty while the built-in limits hold
  std::set<std::string> slips;
  std::mutex mutex;
};

constexpr auto not_precision =
    "its errors do not look like lost precision; if they are, give --admit-unexplained";

std::optional<Check> objection_to(const Operator& op, const Section& section,
                                  bool admits_unexplained) {
  if (section.verdict == Verdict::passed) return {};
  if (section.verdict == Verdict::unjudged)
    return Check{"", Verdict::unjudged, fmt::to_string(fmt::join(section.not_covered, "; "))};
  const Finding& cause = section.causes[0].finding;
  const std::string account = fmt::format("{}: {}", name_of(cause.kind), cause.message);
  if (const CaseResult* result = exact_failure(op, section))
    return Check{"", Verdict::failed, "it fails an exact check, which no tolerance may excuse",
                 account + '\n' + result->text};
  if (cause.kind == Kind::precision || cause.kind == Kind::rounding ||
      (cause.kind == Kind::unexplained && admits_unexplained))
    return {};
  return Check{
      "", Verdict::failed,
      cause.kind == Kind::unexplained ? not_precision : "it has a fault other than lost precision",
      account + '\n' + section.causes[0].case_text};
}

Part part_on(Subject& subject, ToleranceFile& file, bool admits_unexplained) {
  const std::string name = fmt::format("{} on {}", subject.op.definition.name, subject.path);
  if (subject.objection) {
    subject.objection->name = name;
    return {.checks = {*subject.objection}};
  }
  if (subject.op.rule)
    return {.checks = {{name, Verdict::passed, "it is judged exactly, and needs no tolerance"}}};
  std::optional<Calibration> found = subject.fit.result(!subject.diagnosis.empty());
  if (!found || found->families.empty())
    return {.checks = {{name, Verdict::failed, "no multiple of any path's limits holds its errors",
                        subject.diagnosis}}};
  const std::string slip = subject.slips.empty() ? slip_in(*found) : *subject.slips.begin();
  if (!slip.empty() && !admits_unexplained)
    return {.checks = {{name, Verdict::failed, not_precision, slip}}};
  if (!slip.empty()) subject.diagnosis += "; " + slip;
  found->diagnosis =
      subject.diagnosis.empty() ? "it is within the built-in limits" : subject.diagnosis;
  found->largest = largest_sizes(subject.op.definition, subject.cases);
  Part part{.checks = {{name, Verdict::passed, found->diagnosis}},
            .table = {{"inputs", "cases", "typical error", "largest error",
                       "elements, times " + found->basis, "gains"}}};
  for (const Widening& each : found->families) {
    part.table.rows.push_back({each.family, fmt::to_string(each.cases),
                               error_text(each.typical_error), error_text(each.largest_error),
                               fmt::to_string(each.elements), fmt::to_string(each.gains)});
  }
  file.calibrations.push_back(std::move(*found));
  return part;
}

class Calibrator {
 public:
  Calibrator(const CalibrationRequest& what, const Observer& observer)
      : what_(what), observer_{observer.on_progress} {}

  /// Says whether it is worth going on.
  bool measure(Plan plan) {
    std::vector<Subject*> owners;
    for (SectionPlan& section : plan.sections) {
      Subject* subject = owners.emplace_back(&subject_of(section));
      subject->cases.insert(subject->cases.end(), section.cases.begin(), section.cases.end());
      section.on_judged = [subject](const JudgedCall& call) {
        subject->fit.add(call);
        const std::string slip = slip_in(call);
        const std::scoped_lock lock(subject->mutex);
        if (!slip.empty()) subject->slips.insert(slip);
      };
      section.shrinks = false;
    }
    const Report report = run(plan, observer_);
    for (std::size_t i = 0; i < owners.size(); ++i) {
      const Section& section = report.sections[i];
      Subject& subject = *owners[i];
      if (!subject.objection)
        subject.objection = objection_to(subject.op, section, what_.admits_unexplained);
      // A failure hides that whole families or files are missing.
      if (!subject.objection && !plan.sections[i].complete)
        subject.objection = Check{"", Verdict::unjudged, "some outputs did not come back",
                                  fmt::to_string(fmt::join(section.not_covered, "\n"))};
      if (subject.diagnosis.empty() && !section.causes.empty())
        subject.diagnosis = section.causes[0].finding.message;
    }
    file_.identity = facts_of(report.identity);
    for (const auto& [name, value] : facts_of(report.sections.back()))
      assign(file_.identity, name, value);
    std::erase_if(file_.identity, [](const Setting& fact) { return fact.name.ends_with(".path"); });
    tier_ = report.tier;
    return std::ranges::none_of(subjects_,
                                [](const Subject& each) { return each.objection.has_value(); });
  }

  Calibrated finish(const std::string& seeds) {
    const Request& request = what_.request;
    file_.method = {
        {"target", fmt::to_string(fmt::join(request.targets, ", "))},
        {"tier", tier_},
        {"seeds", seeds},
        {"set", fmt::to_string(fmt::join(words_of(request.sweep), " "))},
        {"suite", request.suite},
        {"factors", fmt::format("the least that keep every case within 1/{} of each limit",
                                calibration_headroom)},
        {"basis", "of the paths with the same inputs, the one that then widens the limits least"}};
    std::erase_if(file_.method, [](const Setting& entry) { return entry.value.empty(); });
    Document document{"opdiff calibrate"};
    for (Subject& subject : subjects_)
      document.parts.push_back(part_on(subject, file_, what_.admits_unexplained));
    document.verdict = verdict_of(document.parts);
    const bool passed = document.verdict == Verdict::passed;
    document.summary = passed ? "measured " + counted(std::ssize(file_.calibrations), "tolerance")
                              : "no tolerance file is written";
    const std::string toml = passed ? to_toml(file_) : "";
    document.json = json_text(outcome_format.with({{"verdict", name_of(document.verdict)},
                                                   {"passed", passed},
                                                   {"identity", object_of(file_.identity)},
                                                   {"checks", checks_json(document.parts)},
                                                   {"tolerance_file", toml}}));
    return {document, toml};
  }

 private:
  Subject& subject_of(const SectionPlan& section) {
    for (Subject& subject : subjects_) {
      if (&subject.op == section.op && subject.path == section.path.name) return subject;
    }
    return subjects_.emplace_back(section);
  }

  const CalibrationRequest& what_;
  Observer observer_;
  std::deque<Subject> subjects_;
  ToleranceFile file_;
  std::string tier_;
};

}  // namespace

Calibrated calibrate(const CalibrationRequest& what, const Observer& observer) {
  Request request = what.request;
  Calibrator calibrator(what, observer);
  if (std::ranges::all_of(request.targets, names_a_folder)) {
    calibrator.measure(plan_subjects(request));
    return calibrator.finish("those of the exported cases");
  }
  if (request.targets.size() > 1)
    throw UsageError("calibrate takes one target, or exported folders alone");
  for (Index i = 1; calibrator.measure(plan_subjects(request)) && i < what.seeds; ++i)
    ++request.seed;
  return calibrator.finish(fmt::format("{} to {}", what.request.seed, request.seed));
}

}  // namespace opdiff
