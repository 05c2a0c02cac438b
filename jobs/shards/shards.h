// One run on many machines.
#pragma once

#include <opdiff/check/run.h>

namespace opdiff {

/// Leaves the shard's share of the cases. Whether enough was judged for a pass is left to the
/// merge.
void keep_shard(const Shard& shard, Plan& plan);

/// The report of the whole run. Throws `UsageError` if a shard is missing or repeated, or if they
/// ran other cases or other builds of a kernel.
Report merge_reports(const std::vector<std::string>& files);

/// The "format" of a JSON file.
std::string format_of_file(const std::string& file);

}  // namespace opdiff
