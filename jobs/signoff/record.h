// A sign-off record. docs/signoff.md has the format.
#pragma once

#include <opdiff/check/run.h>
#include <opdiff/core/document.h>

#include <filesystem>

namespace opdiff {

/// The errors on one input family, as an rms relative to the fp64 result's.
struct FamilyErrors {
  std::string family;
  Index cases = 0;
  double own = 0;      ///< the largest against fp64 on the same inputs
  double typical = 0;  ///< against fp64 on unquantised inputs, as the rest are
  double total = 0;
  std::string worst_case;
  std::optional<double> budget;
};

/// A case that `--verify` runs again.
struct Witness {
  std::string case_text;
  std::string output_hash;  ///< empty if the kernel's bits vary
};

struct SignedSection {
  std::string target;
  std::string op;
  std::string path;
  Verdict verdict = Verdict::unjudged;
  std::vector<Check> checks;
  std::string follows;  ///< the tightest path that it passes; empty if none
  std::vector<FamilyErrors> errors;
  std::vector<std::string> not_covered;
  Settings identity;
  std::vector<Witness> witnesses;
  std::string timed_case;  ///< for a table of several kernels; empty if there is none
  double seconds = 0;
};

struct SignoffRecord {
  Verdict verdict = Verdict::unjudged;
  std::string date;  ///< in UTC, as ISO 8601 has it
  Request request;   ///< with its files as seen from the record's folder
  Settings identity;
  std::vector<std::string> not_covered;
  std::vector<SignedSection> sections;
  /// Over all of the above, so that an edit shows. It is no signature.
  std::string digest;
  bool is_intact = true;  ///< whether the digest fitted when it was read
};

/// Also sets the digest.
std::string seal(SignoffRecord& record);

/// Throws `UsageError`, naming the file and the cause. Only a record that `is_intact` can be
/// trusted.
SignoffRecord read_signoff(const std::filesystem::path& file);

/// The request with each file's name, a target's too, replaced by `move` of it.
Request with_files(Request request,
                   const std::function<std::string(const std::filesystem::path&)>& move);

}  // namespace opdiff
