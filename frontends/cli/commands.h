#pragma once

#include <opdiff/check/run.h>

#include <string>

namespace opdiff::cli {

struct RunArguments {
  Request request;
  std::string program;
  std::string json;   ///< a file, "-" for standard output, or empty
  std::string junit;  ///< the same
  std::string html;
  std::vector<std::string> recordings;
  std::string folder;  ///< of exported cases
  std::string format = "hdf5";
  bool stops_early = false;  ///< for selftest
  bool skips_rules = false;
};

Verdict run_command(const RunArguments& arguments);
Verdict record_command(const RunArguments& arguments);
Verdict replay_command(const RunArguments& arguments);
Verdict export_command(const RunArguments& arguments);
Verdict check_command(const RunArguments& arguments);
Verdict selftest_command(const RunArguments& arguments);

/// `topic` is empty for all.
void list_command(const std::string& topic);

}  // namespace opdiff::cli
