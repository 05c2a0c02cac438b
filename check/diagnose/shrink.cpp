#include <opdiff/check/diagnose/shrink.h>

#include <opdiff/check/diagnose/causes.h>
#include <opdiff/check/judge.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace opdiff {
namespace {

class Shrinker {
 public:
  Shrinker(const SectionPlan& plan, const Section& section)
      : plan_(plan), definition_(plan.op->definition), kind_(section.causes[0].finding.kind) {
    for (std::size_t i = 0; i < plan.cases.size() && i < section.results.size(); ++i) {
      note(plan.cases[i], section.results[i], true);
    }
    const auto cost = [&](const Sighting& one) {
      return std::pair(!one.failed, definition_.signature(one.c).memory_needed());
    };
    best_ = std::ranges::min_element(sightings_, {}, cost)->c;
  }

  void shrink() {
    for (int round = 0; round < 2; ++round) {
      tested_.clear();
      for (const FieldDescription& field : definition_.fields) {
        if (field.role == Field::Role::option) drop_option(field);
      }
      for (const FieldDescription& field : definition_.fields) {
        if (field.role == Field::Role::size) lessen(std::string(field.name));
      }
    }
    for (const FieldDescription& field : definition_.fields) {
      if (field.role == Field::Role::size) try_whole_tiles(std::string(field.name));
    }
  }

  [[nodiscard]] std::string smallest() const { return to_text(best_); }
  [[nodiscard]] std::string trigger() const { return trigger_of(sightings_, tested_); }

 private:
  /// A case that fails in another way tells nothing of this fault. Says whether it was noted.
  bool note(const Case& c, const CaseResult& result, bool is_of_the_suite) {
    const bool has_it =
        is_of_a_guard(kind_)
            ? contains(result.findings, kind_, &Finding::kind)
            : !result.findings.empty() &&
                  std::ranges::none_of(result.findings, is_of_a_guard, &Finding::kind);
    if (!has_it && result.status != Status::passed) return false;
    sightings_.push_back({c, definition_.arguments(c.settings), has_it, is_of_the_suite});
    return true;
  }

  [[nodiscard]] Index size(const std::string& name) const {
    return definition_.arguments(best_.settings).size(name);
  }

  /// What the size must be a multiple of.
  [[nodiscard]] Index unit(const std::string& name) const {
    Index multiple = 1;
    for (const Sweep& sweep : {plan_.kernel.claims(plan_.path),
                               plan_.kernel.statement.multiples_for(definition_, best_)}) {
      for (const Range& range : sweep)
        multiple = range.name == name ? std::lcm(multiple, range.multiple_of) : multiple;
    }
    return multiple;
  }

  /// Judges the best case with one setting changed. Empty if that is no case for this kernel.
  std::optional<Sighting> attempt(const std::string& name, const std::string& value) {
    constexpr std::size_t most_trials = 400;
    constexpr double small = 0x1p24;
    Case c = best_;
    assign(c.settings, name, value);
    try {
      c.settings = definition_.validate(c.settings, c.path);
      if (!plan_.kernel.statement.objection(definition_, c).empty()) return {};
      const double bytes = definition_.signature(c).memory_needed();
      if (bytes > std::max(small, 1.25 * definition_.signature(best_).memory_needed()) ||
          bytes > bytes_left_)
        return {};
      const std::string key = to_text(c);
      if (tried_.contains(key) || tried_.size() >= most_trials) return tried_[key];
      std::optional<Sighting>& outcome = tried_[key];
      const Probe* probe = plan_.op->fixtures.probe_of(c);
      const std::vector<Index> parts = probe != nullptr ? probe->parts(c) : one_part(c);
      for (const Index i : evenly_spaced(std::ssize(parts), 8)) {
        c.part = parts[i];
        bytes_left_ -= bytes;
        if (!note(c, judge_case(*plan_.op, plan_.kernel, c), false)) continue;
        outcome = sightings_.back();
        if (sightings_.back().failed) break;
      }
      return outcome;
    } catch (const UsageError&) {
      return {};
    }
  }

  bool moves_to(const std::string& name, const std::string& value) {
    const std::optional<Sighting> outcome = attempt(name, value);
    if (outcome && outcome->failed) best_ = outcome->c;
    return outcome && outcome->failed;
  }

  /// Only if the suite has the default too: a kernel may implement nothing but the value it states.
  void drop_option(const FieldDescription& field) {
    const std::string name(field.name);
    const auto has_default = [&](const Case& c) { return find_named(c.settings, name) == nullptr; };
    if (has_default(best_) || std::ranges::none_of(plan_.cases, has_default) ||
        moves_to(name, field.default_value))
      return;
    if (!attempt(name, field.default_value)) return;
    tested_.push_back(fmt::format("{}={}", name, find_named(best_.settings, name)->value));
    tested_.push_back(name + " is not at its default");
  }

  /// Bisects. A fault may spare even sizes, so each that passes has its neighbour tried too.
  void lessen(const std::string& name) {
    const Index step = unit(name);
    const auto fails_at = [&](Index steps) {
      return steps * step < size(name) && moves_to(name, std::to_string(steps * step));
    };
    for (Index steps = 1; steps <= 3; ++steps) fails_at(steps);
    for (Index low = 3; low + 1 < size(name) / step;) {
      const Index middle = (low + (size(name) / step)) / 2;
      if (!fails_at(middle) && !fails_at(middle + 1)) low = middle;
    }
    if (size(name) > step && attempt(name, std::to_string(size(name) - step)))
      tested_.push_back(fmt::format("{} > {}", name, size(name) - step));
  }

  /// Finds the least tile whose multiples pass.
  void try_whole_tiles(const std::string& name) {
    const auto passes_at = [&](Index tile) {
      const std::optional<Sighting> outcome =
          attempt(name, std::to_string((ceil_div(size(name), tile) | 1) * tile));
      return outcome && !outcome->failed;
    };
    for (Index tile = 2 * unit(name); tile <= 128 && unit(name) <= 64; tile *= 2) {
      if (size(name) % tile == 0 || !passes_at(tile) || !passes_at(2 * tile)) continue;
      // It is the remainder that counts only if a larger size with one fails again.
      const std::optional<Sighting> beyond = attempt(name, std::to_string(size(name) + (2 * tile)));
      tested_.push_back(beyond && beyond->failed ? fmt::format("{} % {} != 0", name, tile)
                                                 : fmt::format("{} == {}", name, size(name)));
      return;
    }
  }

  const SectionPlan& plan_;
  const Definition& definition_;
  Kind kind_;
  double bytes_left_ = 0x1p33;  ///< over all trials, which bounds their time
  std::vector<Sighting> sightings_;
  std::vector<std::string> tested_;
  std::map<std::string, std::optional<Sighting>> tried_;
  Case best_;
};

}  // namespace

void shrink(const SectionPlan& plan, Section& section) {
  Cause& cause = section.causes.front();
  const auto is_far = [](const CaseResult& result) {
    return result.is_far && result.status == Status::failed;
  };
  if (cause.finding.kind == Kind::nondeterminism || std::ranges::any_of(section.results, is_far))
    return;
  // A shard's canary may be another shard's case.
  if (!contains(plan.cases, cause.case_text, [](const Case& c) { return to_text(c); })) return;
  Shrinker shrinker(plan, section);
  // Each crash may cost a process, and each hang its whole patience.
  const bool is_capped = plan.kernel.max_shapes > 0 || plan.kernel.statement.max_shapes > 0;
  if (!is_capped && cause.finding.kind != Kind::crash) shrinker.shrink();
  cause.trigger = shrinker.trigger();
  if (cause.finding.kind != Kind::crash && shrinker.smallest() != cause.case_text)
    cause.smallest = shrinker.smallest();
}

}  // namespace opdiff
