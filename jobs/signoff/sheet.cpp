#include <opdiff/jobs/signoff/signoff.h>

#include <opdiff/identity/identity.h>
#include <opdiff/jobs/signoff/accuracy.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace opdiff {
namespace {

std::string title_of(const SignedSection& section) {
  return fmt::format("{}: {} on {}", section.target, section.op, section.path);
}

Part part_on(const SignedSection& section) {
  Part part{
      title_of(section),
      {},
      section.checks,
      {{"measured to follow", section.follows.empty() ? "no built-in path" : section.follows}},
      {{"inputs", "cases", "own error", "total error", "typical total", "budget"}}};
  for (const std::string& gap : section.not_covered) part.facts.push_back({"not covered", gap});
  for (const FamilyErrors& errors : section.errors) {
    part.table.rows.push_back({errors.family, fmt::to_string(errors.cases), error_text(errors.own),
                               error_text(errors.total), error_text(errors.typical),
                               errors.budget ? error_text(*errors.budget) : "none"});
  }
  return part;
}

Part side_by_side(const SignoffRecord& record) {
  Part part{"Side by side",
            {"The errors are those on normal inputs. Only kernels that passed are timed."}};
  part.table.columns = {"kernel",        "verdict", "follows",    "total error",
                        "typical total", "time",    "of the case"};
  for (const SignedSection& section : record.sections) {
    if (std::ranges::count(record.sections, section.op, &SignedSection::op) < 2) continue;
    const bool has_errors = !section.errors.empty();
    part.table.rows.push_back(
        {title_of(section), std::string(name_of(section.verdict)), section.follows,
         has_errors ? error_text(section.errors[0].total) : "",
         has_errors ? error_text(section.errors[0].typical) : "",
         section.timed_case.empty() ? "" : fmt::format("{:.3g} ms", 1000 * section.seconds),
         section.timed_case});
  }
  return part;
}

std::string summary_of(const SignoffRecord& record) {
  for (const SignedSection& section : record.sections) {
    for (const Check& check : section.checks) {
      if (check.verdict == record.verdict && check.verdict != Verdict::passed)
        return fmt::format("{}, {}: {}", title_of(section), check.name, check.message);
    }
  }
  return fmt::format("{} structurally exact, and within {} limits and budget",
                     record.sections.size() == 1
                         ? title_of(record.sections[0]) + " is"
                         : counted(std::ssize(record.sections), "kernel") + " are",
                     record.sections.size() == 1 ? "its" : "their");
}

}  // namespace

Document sheet_of(SignoffRecord& record) {
  Document sheet{"opdiff signoff", record.verdict, summary_of(record), {}, seal(record)};
  const Request& request = record.request;
  Part method{.paragraphs = {"Errors are an rms over the result's rms, in the worst case of each "
                             "family. The own error is against "
                             "fp64 on the same inputs, and the total error against fp64 on inputs "
                             "that were never rounded."},
              .facts = {{"date", record.date},
                        {"cases", fmt::format("the full tier, seed {}", request.seed)},
                        {"stated", fmt::to_string(fmt::join(words_of(request.sweep), " "))},
                        {"suite file", request.suite},
                        {"tolerance file", request.tolerance},
                        {"record's digest", record.digest}},
              .is_long = true};
  for (const std::string& gap : record.not_covered) method.facts.push_back({"not covered", gap});
  sheet.parts.push_back(method);
  for (const SignedSection& section : record.sections) sheet.parts.push_back(part_on(section));
  if (const Part part = side_by_side(record); !part.table.rows.empty()) sheet.parts.push_back(part);
  sheet.parts.push_back({.heading = "The host", .facts = record.identity, .is_long = true});
  const Settings* shown = nullptr;
  for (const SignedSection& section : record.sections) {
    if (shown != nullptr && changes_between(*shown, section.identity).empty()) continue;
    shown = &section.identity;
    sheet.parts.push_back(
        {.heading = "What ran as " + section.target, .facts = *shown, .is_long = true});
  }
  const std::string line(40, '_');
  sheet.parts.push_back({.heading = "Signed",
                         .facts = {{"name", line}, {"date", line}, {"signature", line}},
                         .is_long = true});
  return sheet;
}

}  // namespace opdiff
