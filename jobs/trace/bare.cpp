#include <opdiff/core/lists.h>
#include <opdiff/jobs/trace/names.h>
#include <opdiff/jobs/trace/source.h>

#include <map>

namespace opdiff::trace {
namespace {

/// The number and the rest of a name such as "step_3/layer0".
std::pair<Index, std::string> without_step(const std::string& name) {
  const std::string lower = lower_case(name);
  for (const char* word : {"step", "prompt"}) {
    for (const char* joint : {"", "_", "-", ".", "/"}) {
      const auto parts = match(std::string(word) + joint + "{n}*", lower);
      const std::size_t rest = parts ? (*parts)[1].value.size() : 0;
      if (rest > 1 && contains(std::string_view("/._-"), name[name.size() - rest]))
        return {layer_of(name).value_or(0), name.substr(name.size() - rest + 1)};
    }
  }
  return {-1, name};
}

/// An order that is merely alphabetical, or that goes against the layers' numbers, was not the
/// model's.
bool is_credible(const std::vector<Entry>& entries) {
  std::map<std::string, std::string> last;
  for (const Entry& entry : entries) {
    std::string& before = last[kind_of(entry.name)];
    if (naturally_before(entry.name, before)) return false;
    before = entry.name;
  }
  return !std::ranges::is_sorted(entries, {}, &Entry::name);
}

}  // namespace

void arrange_bare(Trace& trace) {
  std::map<Index, Step> steps;
  for (const StoredTensor& stored : *trace.tensors) {
    auto [number, name] = without_step(stored.name);
    std::ranges::replace(name, '/', '.');
    steps[number].entries.push_back({name, stored.name, &stored, stored.shape});
  }
  // What belongs to no step, as the tokens may, goes with the first.
  if (steps.size() > 1 && steps.contains(-1)) {
    const Step rest = std::move(steps.extract(-1).mapped());
    std::vector<Entry>& first = steps.begin()->second.entries;
    first.insert(first.begin(), rest.entries.begin(), rest.entries.end());
  }
  for (auto& [number, step] : steps) {
    trace.is_ordered = trace.is_ordered && is_credible(step.entries);
    trace.steps.push_back(std::move(step));
  }
  if (trace.is_ordered) return;
  for (Step& step : trace.steps) {
    const bool has_layers = std::ranges::any_of(
        step.entries, [](const Entry& entry) { return layer_of(entry.name).has_value(); });
    const auto end = [&](const Entry& entry) {
      return has_layers || names_logits(entry.name) ? end_of(entry.name) : 0;
    };
    std::ranges::sort(step.entries, [&](const Entry& one, const Entry& another) {
      if (end(one) != end(another)) return end(one) < end(another);
      return naturally_before(one.name, another.name);
    });
  }
}

}  // namespace opdiff::trace
