#pragma once

#include <opdiff/targets/target.h>
#include <opdiff/targets/variants/specimen.h>

namespace opdiff {

/// Whether a run that names no target includes one.
enum class Run : std::uint8_t { on_request, by_default };

struct TargetEntry {
  std::string name;
  std::string summary;
  /// Throws `TargetAbsent`, saying how to get it, if the target is absent.
  std::function<std::vector<Kernel>()> load;
  Run run = Run::on_request;
};

const std::vector<TargetEntry>& all_targets();

/// The `faulty:` and `sound:` targets among them.
const variants::Specimens& all_specimens();

/// Throws `UsageError` if the name is unknown or the target is absent.
Target load_target(std::string_view name);

/// What has been loaded for the kernel by now.
Snapshot inspect(const Kernel& kernel);

}  // namespace opdiff
