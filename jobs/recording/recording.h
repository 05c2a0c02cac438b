// Outputs saved from one machine, to be judged again on any other.
#pragma once

#include <opdiff/check/run.h>

#include <filesystem>

namespace opdiff {

struct RecordedCall {
  Case c;
  std::string input_hash;
  Settings details;
  Tensors outputs;
};

struct RecordedSection {
  std::string target;
  Settings identity;
  std::vector<RecordedCall> calls;  ///< of one operator on one path; never empty
};

struct Recording {
  std::vector<RecordedSection> sections;
  std::vector<std::string> gaps;  ///< calls that crashed
};

/// From each family and probe of each section, the two longest sums with a small output.
Recording record(const Plan& plan);

/// The plan that judges the recorded outputs. Throws `UsageError` if opdiff no longer makes the
/// inputs that they were computed from.
Plan plan_replay(const std::vector<Recording>& recordings);

/// The format is in docs/gpu.md.
std::string to_json(const Recording& recording);

/// Throws `UsageError`, naming the file and the cause.
Recording read_recording(const std::filesystem::path& file);

}  // namespace opdiff
