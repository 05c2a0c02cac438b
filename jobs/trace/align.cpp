#include <opdiff/jobs/trace/align.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/finding.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/trace/names.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff::trace {
namespace {

/// Whether both recorded them.
bool require_same_tokens(const Trace& reference, const Trace& other) {
  const auto refuse = [&](const std::string& how) {
    return UsageError(fmt::format("'{}' and '{}' are not runs of the same tokens: {}",
                                  reference.path, other.path, how));
  };
  if (reference.steps.size() != other.steps.size()) {
    throw refuse(fmt::format("one has {}, and the other {}",
                             counted(std::ssize(reference.steps), "step"), other.steps.size()));
  }
  bool are_known = false;
  for (std::size_t step = 0; step < other.steps.size(); ++step) {
    const auto& ours = reference.steps[step].tokens;
    const auto& theirs = other.steps[step].tokens;
    if (!ours || !theirs) continue;
    are_known = true;
    const auto [one, another] = std::ranges::mismatch(*ours, *theirs);
    if (one != ours->end() && another != theirs->end()) {
      throw refuse(fmt::format("token {} of step {} is {} in one, and {} in the other",
                               one - ours->begin(), step, *one, *another));
    }
    if (ours->size() != theirs->size()) {
      throw refuse(fmt::format("step {} has {} in one, and {} in the other", step,
                               counted(std::ssize(*ours), "token"), theirs->size()));
    }
  }
  return are_known;
}

/// Whether one shape only splits some axes of the other.
bool are_alike(const Shape& one, const Shape& another) {
  const auto cuts = [](const Shape& shape) {
    std::set<Index> all = {1};
    for (const Index size : shape) all.insert(*all.rbegin() * size);
    return all;
  };
  return element_count(one) == element_count(another) &&
         (std::ranges::includes(cuts(one), cuts(another)) ||
          std::ranges::includes(cuts(another), cuts(one)));
}

struct Found {
  const Entry* entry = nullptr;
  View view;
  std::string misfit;
};

/// One step of another trace.
class Finder {
 public:
  explicit Finder(const Step& step) {
    for (const Entry& entry : step.empty) entries_[entry.name] = &entry;
    for (const Entry& entry : step.entries) entries_[entry.name] = &entry;
  }

  [[nodiscard]] Found by_name(const Entry& wanted) const {
    const auto same = entries_.find(wanted.name);
    return same == entries_.end() ? Found() : fitted(wanted, *same->second, nullptr);
  }

  [[nodiscard]] Found by_rules(const Entry& wanted, const Mapping& mapping,
                               std::set<const Rule*>& used) const {
    for (const Rule& rule : mapping.rules) {
      const std::optional<Settings> holes = match(rule.reference, wanted.name);
      const auto other = holes ? entries_.find(fill(rule.target, *holes)) : entries_.end();
      if (other == entries_.end()) continue;
      used.insert(&rule);
      return fitted(wanted, *other->second, &rule.rearrangement);
    }
    return by_name(wanted);
  }

 private:
  static Found fitted(const Entry& wanted, const Entry& entry, const Rearrangement* layout) try {
    const View view{entry.stored, entry.shape, layout};
    const Shape shape = view.final_shape();
    if (is_integer(view.dtype()) != is_integer(View{wanted.stored}.dtype()))
      return {
          &entry,
          {},
          fmt::format("{} ({} against {})", wanted.label, wanted.stored->type, entry.stored->type)};
    // A rule that lays the tensor out has said how the elements correspond.
    const bool is_laid_out = layout != nullptr && !layout->reshape.empty() &&
                             element_count(shape) == element_count(wanted.shape);
    if (is_laid_out || are_alike(wanted.shape, shape)) return {&entry, view};
    return {&entry, {}, fmt::format("{} ({} against {})", wanted.label, wanted.shape, shape)};
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("the mapping of {}: {}", entry.label, error.what()));
  }

  std::map<std::string, const Entry*, std::less<>> entries_;
};

bool is_ignored(const Mapping& mapping, const Entry& entry) {
  return std::ranges::any_of(mapping.ignore, [&](const std::string& pattern) {
    return match(pattern, entry.name).has_value();
  });
}

/// A tensor that the reference has under several names is compared once, under any that the target
/// has; and again only if the target's is another tensor.
void choose_compared(AlignedStep& step, Alignment& alignment) {
  std::map<const StoredTensor*, std::vector<std::size_t>> alike;
  for (std::size_t i = 0; i < step.pairs.size(); ++i) {
    Pair& pair = step.pairs[i];
    if (pair.entry->is_constant || !pair.target) continue;
    std::vector<std::size_t>& earlier = alike[pair.reference.stored];
    const auto twin = std::ranges::find(earlier, pair.target.stored, [&](std::size_t place) {
      return step.pairs[place].target.stored;
    });
    if (twin != earlier.end() && !pair.entry->call) {
      step.pairs[*twin].is_logits |= pair.is_logits;
      continue;
    }
    if (!earlier.empty() && !pair.entry->call)
      pair.terms = {step.pairs[earlier.back()].entry->name};
    earlier.push_back(i);
    step.compared.push_back(i);
    if (!pair.noise) alignment.not_in_noise.add(pair.entry->label);
  }
  for (Pair& pair : step.pairs) {
    if (pair.entry->is_constant || pair.target_entry != nullptr) continue;
    if (const auto same = alike.find(pair.reference.stored); same != alike.end()) {
      pair.target = step.pairs[same->second[0]].target;
      step.pairs[same->second[0]].is_logits |= pair.is_logits;
    } else {
      alignment.only_in_reference.add(pair.entry->label);
    }
  }
}

struct Steps {
  const Step& reference;
  const Step& target;
  const Step& noise;
};

AlignedStep align_step(const Steps& steps, const Mapping& mapping, std::set<const Rule*>& used,
                       Alignment& alignment) {
  AlignedStep step;
  const Finder in_target(steps.target);
  const Finder in_noise(steps.noise);
  std::set<const StoredTensor*> taken;
  for (const Entry& entry : steps.reference.entries) {
    if (is_ignored(mapping, entry)) continue;
    const Found found = in_target.by_rules(entry, mapping, used);
    if (found.entry != nullptr) taken.insert(found.entry->stored);
    if (!found.misfit.empty() && !entry.is_constant) alignment.misshapen.add(found.misfit);
    View sound = in_noise.by_name(entry).view;
    if (!sound) sound = in_noise.by_rules(entry, mapping, used).view;
    step.by_name[entry.name] = step.pairs.size();
    const Pair& pair = step.pairs.emplace_back(Pair{&entry,
                                                    {entry.stored, entry.shape},
                                                    found.view,
                                                    sound,
                                                    found.entry,
                                                    entry.terms,
                                                    names_logits(entry.name)});
    for (const View* view : {&pair.reference, &pair.target, &pair.noise})
      step.is_streamed = step.is_streamed && (!*view || view->is_streamed());
  }
  for (const Entry& entry : steps.reference.empty) {
    const Found found = in_target.by_name(entry);
    if (!is_ignored(mapping, entry) && !found.misfit.empty() &&
        element_count(found.entry->shape) > 0)
      alignment.misshapen.add(found.misfit);
  }
  choose_compared(step, alignment);
  for (const Entry& entry : steps.target.entries) {
    if (!entry.is_constant && !taken.contains(entry.stored) && !is_ignored(mapping, entry))
      alignment.only_in_target.add(entry.label);
  }
  return step;
}

std::string first_names(const Trace& trace) {
  std::vector<std::string> names;
  for (const Entry& entry : trace.steps.back().entries) {
    if (names.size() < 3) names.push_back(entry.name);
  }
  return fmt::format("'{}' has {}", trace.path,
                     names.empty() ? "no numbers" : fmt::format("{}", fmt::join(names, ", ")));
}

}  // namespace

const Pair* AlignedStep::find(std::string_view name) const {
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : &pairs[found->second];
}

void NameList::add(const std::string& name) {
  if (known_.insert(name).second) names_.push_back(name);
}

Alignment align(const Trace& reference, const Trace& target, const Trace* noise,
                const Mapping& mapping) {
  Alignment alignment{.tokens_checked = require_same_tokens(reference, target)};
  if (noise != nullptr) require_same_tokens(reference, *noise);
  std::set<const Rule*> used;
  const Step no_step;
  bool has_any = false;
  bool has_noise = false;
  for (std::size_t number = 0; number < reference.steps.size(); ++number) {
    const AlignedStep& step =
        alignment.steps.emplace_back(align_step({reference.steps[number], target.steps[number],
                                                 noise != nullptr ? noise->steps[number] : no_step},
                                                mapping, used, alignment));
    has_any = has_any || !step.compared.empty();
    has_noise = has_noise || std::ranges::any_of(step.pairs, [](const Pair& pair) {
                  return pair.noise && pair.target;
                });
  }
  if (!has_any && !alignment.misshapen.all().empty()) {
    throw UsageError(
        fmt::format("no tensor has one shape in both traces, as with {}; check the "
                    "tokens, or align the layouts with --map",
                    alignment.misshapen.all()[0]));
  }
  if (!has_any || (noise != nullptr && !has_noise)) {
    throw UsageError(fmt::format("no tensor is in both traces: {}, and {}; align them with --map",
                                 first_names(reference), first_names(has_any ? *noise : target)));
  }
  if (noise == nullptr) alignment.not_in_noise = {};
  for (const Rule& rule : mapping.rules) {
    if (!used.contains(&rule)) alignment.idle_rules.push_back(rule.reference + " = " + rule.target);
  }
  return alignment;
}

void impose_order(Trace& reference, const std::vector<std::string>& order) {
  // Neighbouring patterns with a number take turns, layer by layer.
  const auto place_of = [&](const Entry& entry) {
    std::size_t group = 0;
    for (std::size_t i = 0; i < order.size(); ++i) {
      if (i == 0 || !contains(order[i], '{') || !contains(order[i - 1], '{')) group = i;
      const std::optional<Settings> holes = match(order[i], entry.name);
      if (!holes) continue;
      const auto number = std::ranges::find_if(*holes, [](auto& hole) { return hole.name != "*"; });
      return std::tuple(group, number == holes->end() ? 0 : layer_of(number->value).value_or(0), i);
    }
    return std::tuple(order.size(), Index{0}, order.size());
  };
  for (Step& step : reference.steps) {
    std::multimap<std::tuple<std::size_t, Index, std::size_t>, Entry> sorted;
    for (const Entry& entry : step.entries) sorted.emplace(place_of(entry), entry);
    step.entries.clear();
    for (auto& [place, entry] : sorted) step.entries.push_back(std::move(entry));
  }
  reference.is_ordered = true;
}

}  // namespace opdiff::trace
