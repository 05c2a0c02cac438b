#include <opdiff/check/calibrated.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/tolerance/calibration.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff {
namespace {

Operator with_calibration(const Operator& op, const Calibration& calibration) {
  Operator result = op;
  result.screen = nullptr;
  result.expectations = [built_in = op.expectations, calibration](const Case& c,
                                                                  const Tensors& inputs) {
    Expectations own = built_in(c, inputs);
    const Widening widening = calibration.widening_for(c.inputs);
    if (c.path.name != calibration.path || widening.elements + widening.gains == 0) return own;
    Case moved = c;
    moved.path = find_path(calibration.basis);
    const Expectations basis =
        calibration.basis == calibration.path ? own : built_in(moved, inputs);
    for (std::size_t i = 0; i < own.size(); ++i) own[i] = widened(own[i], basis[i], widening);
    return own;
  };
  return result;
}

void require_known_names(const Calibration& calibration, const Operator& op) {
  if (op.rule) throw UsageError(fmt::format("{} is judged exactly", calibration.op));
  std::vector<std::string_view> families;
  families.reserve(op.fixtures.families.size());
  for (const Family family : op.fixtures.families) families.push_back(name_of(family));
  for (const Widening& each : calibration.families) choose("family", each.family, families);
  for (const auto& [size, value] : calibration.largest) parse_integer(size, value, 1, largest_size);
}

void note_larger_sizes(const Calibration& calibration, SectionPlan& section) {
  for (const auto& [size, value] : largest_sizes(section.op->definition, section.cases)) {
    const Setting* measured = find_named(calibration.largest, size);
    if (measured == nullptr || std::stoll(value) <= std::stoll(measured->value)) continue;
    section.gaps.push_back(
        fmt::format("the tolerance was measured up to {}={}, and is applied up to {}", size,
                    measured->value, value));
  }
}

}  // namespace

Settings largest_sizes(const Definition& definition, const std::vector<Case>& cases) {
  Settings largest;
  for (const FieldDescription& field : definition.fields) {
    if (field.role != Field::Role::size) continue;
    long long most = 1;
    for (const Case& c : cases)
      most = std::max(most, std::stoll(find_named(c.settings, field.name)->value));
    largest.push_back({std::string(field.name), fmt::to_string(most)});
  }
  return largest;
}

void apply_tolerance(const std::string& file, Plan& plan) {
  const ToleranceFile contents = read_tolerance_file(file);
  std::vector<std::string> offers;
  offers.reserve(contents.calibrations.size());
  for (const Calibration& each : contents.calibrations)
    offers.push_back(fmt::format("{} on {}", each.op, each.path));
  bool is_used = false;
  for (SectionPlan& section : plan.sections) {
    const auto found =
        std::ranges::find(offers, fmt::format("{} on {}", section.kernel.op, section.path.name));
    if (found == offers.end()) {
      section.gaps.push_back(
          fmt::format("'{}' has no entry for this, so the built-in limits held", file));
      continue;
    }
    const Calibration& calibration = contents.calibrations[found - offers.begin()];
    try {
      require_known_names(calibration, *section.op);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("'{}', {}: {}", file, *found, error.what()));
    }
    is_used = true;
    section.own_op = std::make_shared<Operator>(with_calibration(*section.op, calibration));
    section.op = section.own_op.get();
    section.options.insert(section.options.end(), {"--tolerance", file});
    section.kernel.identity.push_back({"tolerance.path", file});
    section.kernel.identity.push_back({"tolerance.sha256", sha256_of_file(file)});
    section.gaps.push_back(
        fmt::format("the built-in limits of {}, which '{}' widens", section.path.name, file));
    note_larger_sizes(calibration, section);
  }
  if (is_used) return;
  throw UsageError(
      fmt::format("'{}' suits nothing in this run; it has {}", file,
                  offers.empty() ? "no entry" : fmt::to_string(fmt::join(offers, ", "))));
}

}  // namespace opdiff
