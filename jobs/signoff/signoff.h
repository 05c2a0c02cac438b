#pragma once

#include <opdiff/jobs/signoff/record.h>

namespace opdiff {

/// The most total error, as an rms relative to the result's.
struct Budget {
  std::string family;  ///< empty for the ordinary ones
  double error = 0;
};

/// Reads "1%", "0.01" or "peaked=5%". Throws `UsageError`.
Budget parse_budget(std::string_view text);

/// Runs the full tier. `folder` is where the record will be kept.
SignoffRecord sign_off(Request request, const std::vector<Budget>& budgets,
                       const std::filesystem::path& folder, const std::string& program,
                       const Observer& observer = {});

/// Seals the record, and lays it out for a terminal and for print.
Document sheet_of(SignoffRecord& record);

/// Whether the record is a pass that still describes the kernels and this host. `targets`, if
/// given, say where the record's targets are now.
Document verify_signoff(const std::filesystem::path& file, const std::vector<std::string>& targets);

/// The kernel's facts, and the suite file's hash.
Settings signed_identity(const Section& section, const Request& request);

}  // namespace opdiff
