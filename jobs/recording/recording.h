// Outputs saved from one machine, to be judged again on any other.
#pragma once

#include <opdiff/check/run.h>

#include <filesystem>
#include <map>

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
};

/// Thins a plan to a few cases, and keeps what its kernels return while it runs.
class Recorder {
 public:
  /// Of each family and probe, three of the longer sums with a small output are left.
  explicit Recorder(Plan& plan);

  /// Adds the calls of a section that has just been judged.
  const Recording& add(const Section& section);

 private:
  /// By the target's name and the case's text.
  using Outputs = std::map<std::pair<std::string, std::string>, Tensors>;

  std::shared_ptr<Outputs> outputs_ = std::make_shared<Outputs>();
  Recording recording_;
};

/// The plan that judges the recorded outputs. Throws `UsageError` if opdiff no longer makes the
/// inputs that they were computed from.
Plan plan_replay(const std::vector<Recording>& recordings);

/// The format is in docs/gpu.md.
std::string to_json(const Recording& recording);

/// Throws `UsageError`, naming the file and the cause.
Recording read_recording(const std::filesystem::path& file);

}  // namespace opdiff
