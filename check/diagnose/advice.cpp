#include <opdiff/check/diagnose/shrink.h>

#include <opdiff/check/history.h>
#include <opdiff/check/judge.h>

#include <algorithm>

namespace opdiff {

void confirm_advice(const SectionPlan& plan, Section& section) {
  for (Cause& cause : section.causes) {
    // What passes a path passes a looser one.
    if (cause.advice.empty() || cause.advice.starts_with("path=")) continue;
    const Setting setting = parse_setting(cause.advice);
    if (!plan.may_explore) {
      // The cases that passed cannot be run again, so they must be few.
      if (2 * section.count(Status::passed) > section.count(Status::failed)) cause.advice.clear();
      continue;
    }
    Kernel kernel = plan.kernel;
    kernel.claims = [&](const Path& path) {
      Sweep claims = plan.kernel.claims(path);
      claims.push_back({setting.name});
      return claims;
    };
    std::vector<Case> cases = plain_cases(plan, 64, 0x1p24);
    cases.push_back(parse_case(cause.case_text));
    const auto fails = [&](Case c) {
      assign(c.settings, setting.name, setting.value);
      c.inputs = name_of(plan.op->fixtures.families[0]);
      c.part = 0;
      try {
        c.settings = plan.op->definition.validate(c.settings, c.path);
      } catch (const UsageError&) {
        return false;
      }
      return judge_case(*plan.op, kernel, c, 1).status == Status::failed;
    };
    if (std::ranges::any_of(cases, fails)) cause.advice.clear();
  }
}

}  // namespace opdiff
