#include <opdiff/check/diagnose/diagnose.h>

#include <opdiff/core/values.h>
#include <opdiff/fixtures/conventions.h>
#include <opdiff/tolerance/margins.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace opdiff {
namespace {

void change_output(Evidence& evidence, const std::string& name,
                   const std::function<double(double)>& change) {
  change_input(evidence.outputs, name, change);
}

}  // namespace

std::optional<Diagnosis> by_convention(const Inquiry& inquiry) {
  const Definition& definition = inquiry.op.definition;
  for (const Convention& convention : conventions_of(definition)) {
    std::set<std::string> declarations;
    const auto change = [&](Evidence& evidence) {
      const Settings before = evidence.c.settings;
      const Tensors given = evidence.inputs;
      convention.apply(definition.arguments(before), evidence.c.settings, evidence.inputs);
      // No declaration changes an input.
      if (std::ranges::any_of(given, [&](const NamedTensor& old) {
            return old.tensor.data != evidence.inputs[old.name].data;
          }))
        declarations.emplace();
      for (const auto& [name, value] : evidence.c.settings) {
        if (std::ranges::none_of(
                before, [&](const Setting& old) { return old.name == name && old.value == value; }))
          declarations.insert(fmt::format("{}={}", name, value));
      }
      try {
        evidence.c.settings = definition.validate(evidence.c.settings, evidence.c.path);
      } catch (const UsageError&) {
        evidence.c.settings = before;
      }
    };
    if (inquiry.is_cured_by(change))
      return Diagnosis{convention.kind, convention.words,
                       declarations.size() == 1 ? *declarations.begin() : ""};
  }
  return {};
}

std::optional<Diagnosis> by_correction(const Inquiry& inquiry) {
  const Errors& largest = inquiry.errors.back();
  const std::string& name = largest.spec.name;
  const bool must_be_exact =
      inquiry.op.rule && !largest.above(std::numeric_limits<double>::max()).empty();
  if (must_be_exact || std::ranges::any_of(inquiry.errors, [&](const Errors& errors) {
        return errors.spec.name != name;
      }))
    return {};

  // A result that was cut toward zero lies, on average, half a unit short.
  for (const auto& [share, words] : {std::pair(0.5, "rounds {} toward zero, not to nearest"),
                                     {-0.5, "rounds {} away from zero, not to nearest"}}) {
    const auto recentre = [&](Evidence& evidence) {
      const Format& format = format_of(evidence.outputs[name].dtype);
      change_output(evidence, name, [&](double value) {
        if (value == 0 || !std::isfinite(value)) return value;
        const double inside = std::abs(value) * (share < 0 ? 1 - 0x1p-40 : 1);
        return value +
               std::copysign(std::ldexp(format.epsilon(),
                                        std::ilogb(std::max(inside, format.smallest_normal()))),
                             value) *
                   share;
      });
    };
    // A small gain looks alike on average, but not in each element.
    const auto stays_within_a_unit = [&](const Errors& errors) {
      return errors.relative() < format_of(errors.spec.dtype).epsilon() * 2;
    };
    // Where many results need no rounding, those that do are simply the other neighbour.
    const auto is_the_other_neighbour = [&](const Errors& errors) {
      const std::vector<Index> wrong = errors.above(0);
      return !wrong.empty() && std::ranges::all_of(wrong, [&](Index i) {
        return share > 0 &&
               errors.observed[i] ==
                   round_value({errors.spec.dtype, Rounding::toward_zero}, errors.expected[i]);
      });
    };
    const bool is_cut = largest.above(0).size() >= margins::least_count &&
                        std::ranges::all_of(inquiry.errors, is_the_other_neighbour);
    if (is_cut ||
        (std::ranges::all_of(inquiry.errors, stays_within_a_unit) && inquiry.is_cured_by(recentre)))
      return Diagnosis{Kind::rounding, fmt::format(fmt::runtime(words), name)};
  }

  // The most precise output gives the factor best.
  const auto noise_of = [](const Errors& errors) {
    return format_of(errors.spec.dtype).epsilon() /
           std::sqrt(static_cast<double>(errors.observed.size()));
  };
  const auto gain_of = [](const Errors& errors) {
    return errors.gain(0, std::ssize(errors.observed));
  };
  const double gain = gain_of(*std::ranges::min_element(inquiry.errors, {}, noise_of));
  const auto has_that_gain = [&](const Errors& errors) {
    Errors levelled = errors;
    for (double& value : levelled.observed) value /= gain;
    return errors.observed.size() >= margins::least_count &&
           std::abs(gain_of(errors) - gain) < (std::abs(gain - 1) / 8) + noise_of(errors) &&
           levelled.relative() < std::max(std::min(std::abs(gain - 1), 0.1) / 8,
                                          format_of(errors.spec.dtype).epsilon() / 3);
  };
  const bool is_shared =
      inquiry.errors.size() > 3 && std::ranges::all_of(inquiry.errors, has_that_gain);
  if (gain == 0 || !(is_shared || inquiry.is_cured_by([&](Evidence& evidence) {
        change_output(evidence, name, [&](double value) { return value / gain; });
      })))
    return {};
  if (std::abs(gain + 1) < 0.01)
    return Diagnosis{Kind::direction, fmt::format("every element of {} has the wrong sign", name)};
  if (std::abs(gain - 1) < 0.01)
    return Diagnosis{Kind::scale,
                     fmt::format("every element of {} is {:.2g}% too {}", name,
                                 100 * std::abs(gain - 1), gain > 1 ? "large" : "small")};
  return Diagnosis{Kind::scale, fmt::format("every element of {} is {:.5g} times what it should be",
                                            name, gain)};
}

}  // namespace opdiff
