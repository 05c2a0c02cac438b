// Finds each of the reference's tensors in the other traces.
#pragma once

#include <opdiff/jobs/trace/mapping.h>
#include <opdiff/jobs/trace/source.h>

#include <map>
#include <set>

namespace opdiff::trace {

enum class Side : std::uint8_t { reference, target };

/// An entry of the reference, and the same tensor elsewhere. Those two may be absent.
struct Pair {
  const Entry* entry;
  View reference;
  View target;
  View noise;
  const Entry* target_entry = nullptr;
  std::vector<std::string> terms;  ///< the entry's, or the one that it repeats unchanged
  bool is_logits = false;

  [[nodiscard]] const View& on(Side side) const {
    return side == Side::reference ? reference : target;
  }
};

struct AlignedStep {
  std::vector<Pair> pairs;
  std::vector<std::size_t> compared;  ///< the pairs that are new tensors, in order
  std::map<std::string, std::size_t, std::less<>> by_name;
  bool is_streamed = true;

  /// Null if the reference has none of that name.
  [[nodiscard]] const Pair* find(std::string_view name) const;
};

/// Names in their order, each once.
class NameList {
 public:
  void add(const std::string& name);
  [[nodiscard]] const std::vector<std::string>& all() const { return names_; }

 private:
  std::vector<std::string> names_;
  std::set<std::string> known_;
};

struct Alignment {
  std::vector<AlignedStep> steps;
  NameList only_in_reference;
  NameList only_in_target;
  NameList not_in_noise;
  NameList misshapen;  ///< each with its two shapes
  std::vector<std::string> idle_rules;
  bool tokens_checked = true;
};

/// `noise` may be null. Throws `UsageError` if the tokens or steps differ, or nothing matches.
Alignment align(const Trace& reference, const Trace& target, const Trace* noise,
                const Mapping& mapping);

/// Sorts each step as the mapping's `order` says.
void impose_order(Trace& reference, const std::vector<std::string>& order);

}  // namespace opdiff::trace
