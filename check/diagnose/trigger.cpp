#include <opdiff/check/diagnose/shrink.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

namespace opdiff {
namespace {

struct Condition {
  std::string text;
  std::function<bool(const Sighting&)> holds;
};

using Sightings = std::vector<const Sighting*>;

void add_size_conditions(const std::string& name, const Sightings& failures,
                         const Sightings& passes, std::vector<Condition>& all) {
  const auto size = [name](const Sighting& one) { return one.arguments.size(name); };
  const auto [least, most] =
      std::ranges::minmax(failures, {}, [&](const Sighting* one) { return size(*one); });
  const Index low = size(*least);
  const Index high = size(*most);
  if (low == high)
    all.push_back(
        {fmt::format("{} == {}", name, low), [=](auto& one) { return size(one) == low; }});
  // A bound is the nearest size that passed, since those between were not tried.
  Index below = 0;
  Index above = largest_size;
  for (const Sighting* one : passes) {
    if (size(*one) < low) below = std::max(below, size(*one));
    if (size(*one) > high) above = std::min(above, size(*one));
  }
  all.push_back(
      {fmt::format("{} > {}", name, below), [=](auto& one) { return size(one) > below; }});
  all.push_back(
      {fmt::format("{} < {}", name, above), [=](auto& one) { return size(one) < above; }});
  for (Index tile = 2; tile <= 256; tile *= 2) {
    all.push_back({fmt::format("{} % {} != 0", name, tile),
                   [=](auto& one) { return size(one) % tile != 0; }});
    all.push_back({fmt::format("{} % {} == 0", name, tile),
                   [=](auto& one) { return size(one) % tile == 0; }});
  }
}

/// Those that every failure meets.
std::vector<Condition> necessary_conditions(const Sightings& failures, const Sightings& passes) {
  std::vector<Condition> all;
  const Sighting& first = *failures[0];
  for (const Argument& argument : first.arguments.all) {
    const std::string name = argument.name;
    if (!argument.is_size) {
      const std::string value = to_text(argument.value);
      all.push_back({fmt::format("{}={}", name, value),
                     [=](auto& one) { return one.arguments.text(name) == value; }});
      all.push_back({fmt::format("{} is not at its default", name),
                     [=](auto& one) { return find_named(one.c.settings, name) != nullptr; }});
    }
    if (!argument.is_size || find_named(first.c.settings, name) == nullptr) continue;
    add_size_conditions(name, failures, passes, all);
    for (const Argument& other : first.arguments.all) {
      if (!other.is_size || other.name == name) continue;
      all.push_back({fmt::format("{} > {}", name, other.name), [=](auto& one) {
                       return one.arguments.size(name) > one.arguments.size(other.name);
                     }});
      if (name < other.name)
        all.push_back({fmt::format("{} != {}", name, other.name), [=](auto& one) {
                         return one.arguments.size(name) != one.arguments.size(other.name);
                       }});
    }
  }
  all.push_back({"inputs=" + first.c.inputs,
                 [inputs = first.c.inputs](auto& one) { return one.c.inputs == inputs; }});
  std::erase_if(all, [&](const Condition& condition) {
    return !std::ranges::all_of(failures,
                                [&](const Sighting* one) { return condition.holds(*one); });
  });
  return all;
}

}  // namespace

std::string trigger_of(const std::vector<Sighting>& sightings,
                       const std::vector<std::string>& tested) {
  Sightings failures;
  Sightings passes;
  for (const Sighting& one : sightings) (one.failed ? failures : passes).push_back(&one);
  // The variations of one case are no independent draws, so only the suite's own shapes count.
  std::set<std::string> shapes;
  for (const Sighting* one : failures) {
    if (one->is_of_the_suite) shapes.insert(to_text({one->c.op, one->c.path, one->c.settings}));
  }
  const std::vector<Condition> conditions = necessary_conditions(failures, passes);
  std::vector<std::string> chosen;
  while (chosen.size() < 4) {
    const Condition* best = nullptr;
    double most_excluded = 0;
    for (const Condition& condition : conditions) {
      const auto excluded = static_cast<double>(std::ranges::count_if(
          passes, [&](const Sighting* one) { return !condition.holds(*one); }));
      const double chance = std::pow(
          1 - (excluded / static_cast<double>(passes.size() + failures.size())), shapes.size());
      if (excluded > most_excluded && (contains(tested, condition.text) || chance < 1e-4))
        std::tie(best, most_excluded) = std::pair(&condition, excluded);
    }
    if (best == nullptr) break;
    chosen.push_back(best->text);
    std::erase_if(passes, [&](const Sighting* one) { return !best->holds(*one); });
  }
  return fmt::to_string(fmt::join(chosen, " and "));
}

}  // namespace opdiff
