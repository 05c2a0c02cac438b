#pragma once

#include <opdiff/targets/target.h>

namespace opdiff {

struct TargetEntry {
  std::string name;
  std::string summary;
  /// Throws `UsageError`, saying how to get it, if the target is absent.
  std::function<std::vector<Kernel>()> load;
  bool by_default = false;  ///< whether a run that names no target includes it
};

const std::vector<TargetEntry>& all_targets();

/// Throws `UsageError` if the name is unknown or the target is absent.
Target load_target(std::string_view name);

}  // namespace opdiff
