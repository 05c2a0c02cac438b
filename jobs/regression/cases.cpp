#include <opdiff/jobs/regression/cases.h>

#include <opdiff/core/lists.h>
#include <opdiff/fixtures/admission.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff::regression {
namespace {

constexpr std::size_t most_cases = 1000;

Index size_in(const Settings& settings, const std::string& name) {
  return parse_integer(name, choose_named("size", name, settings).value, 1, largest_size);
}

/// Of the values that a kernel takes, the size that is nearest, or an option's default.
void narrow(const Definition& definition, const Range& range, Settings& settings) {
  const FieldDescription* field = definition.find(range.name);
  if (field == nullptr || range.values.empty()) return;
  if (field->role == Field::Role::size) {
    const auto wanted = static_cast<double>(size_in(settings, range.name));
    assign(settings, range.name, std::ranges::min(range.values, {}, [&](const std::string& text) {
             return std::abs(std::log(
                 static_cast<double>(parse_integer(range.name, text, 1, largest_size)) / wanted));
           }));
    return;
  }
  const Setting* chosen = find_named(settings, range.name);
  const std::string value = chosen != nullptr ? chosen->value : field->default_value;
  assign(settings, range.name, contains(range.values, value) ? value : range.values[0]);
}

/// The settings, with the sizes that `fixed` leaves open moved to ones that the kernel takes.
Settings admitted(const SectionPlan& section, Settings settings, const Settings& fixed) {
  const Definition& definition = section.op->definition;
  const Statement& statement = section.kernel.statement;
  const auto as_case = [&] {
    return Case{definition.name, section.path, definition.validate(settings, section.path)};
  };
  for (const Range& range : statement.multiples_for(definition, as_case())) {
    if (contains(fixed, range.name, &Setting::name)) continue;
    assign(settings, range.name,
           fmt::to_string(ceil_div(size_in(settings, range.name), range.multiple_of) *
                          range.multiple_of));
  }
  const std::string objection = statement.objection(definition, as_case());
  if (objection.empty()) return settings;
  std::vector<Settings> known;
  known.reserve(section.cases.size());
  for (const Case& c : section.cases) known.push_back(c.settings);
  constexpr double budget = 0x1p28;
  if (auto nearest = Admission(definition, statement, section.path, known, budget)
                         .nearest(as_case().settings, fixed))
    return *nearest;
  throw UsageError(fmt::format("{} does not take '{}': {}; name a case with --case", section.target,
                               to_text(as_case()), objection));
}

std::vector<Settings> combinations(const SectionPlan& section, const Sweep& asked) {
  std::vector<Settings> all = section.kernel.statement.shapes;
  if (all.empty()) all.emplace_back();
  for (const Range& range : asked) {
    if (section.op->definition.find(range.name) == nullptr) continue;
    std::vector<Settings> longer;
    for (const Settings& settings : all) {
      for (const std::string& value : range.values)
        assign(longer.emplace_back(settings), range.name, value);
    }
    all = std::move(longer);
    if (all.size() > most_cases)
      throw UsageError(fmt::format("--set asks for more than {} cases of one kernel", most_cases));
  }
  return all;
}

}  // namespace

std::vector<Case> timed_cases(const SectionPlan& section, const SectionPlan* rival,
                              const Sweep& asked) {
  if (!section.whole_suite) return section.cases;
  const Operator& op = *section.op;
  Settings plain;
  for (const std::string& word : split(op.definition.timed_sizes, " "))
    plain.push_back(parse_setting(word));
  std::vector<const SectionPlan*> sides = {&section};
  if (rival != nullptr) sides.push_back(rival);
  for (const SectionPlan* side : sides) {
    for (const Sweep& ranges : {side->kernel.claims(side->path), side->kernel.statement.sweep}) {
      for (const Range& range : ranges) narrow(op.definition, range, plain);
    }
  }
  std::vector<Case> cases;
  for (const Settings& fixed : combinations(section, asked)) {
    Settings settings = plain;
    for (const auto& [name, value] : fixed) assign(settings, name, value);
    if (op.fixtures.fit) settings = op.fixtures.fit(settings);
    for (const auto& [name, value] : fixed) assign(settings, name, value);
    for (const SectionPlan* side : sides) settings = admitted(*side, settings, fixed);
    const Case c{op.definition.name,
                 section.path,
                 op.definition.validate(settings, section.path),
                 std::string(name_of(op.fixtures.families[0])),
                 0,
                 section.cases.at(0).seed};
    if (!contains(cases, to_text(c), [](const Case& other) { return to_text(other); }))
      cases.push_back(c);
  }
  return cases;
}

}  // namespace opdiff::regression
