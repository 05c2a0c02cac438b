#pragma once

#include "output.h"

namespace opdiff::cli {

/// Adds --target.
void add_targets(Command& command, Request& request);
/// Adds --op, --path, --seed and --suite, and gives those that --case would exclude.
std::vector<Option> add_suites(Command& command, Request& request);
Option add_tier(Command& command, Request& request);
/// Adds --set.
void add_settings(Command& command, Request& request);
/// Adds those three, and --case.
void add_selection(Command& command, Request& request);

Option add_tolerance(Command& command, Request& request);
/// Adds --shard, which also completes the names of the output's files. Call it after `add_output`.
const std::optional<Shard>& add_shard(Command& command, Output& output);

/// The files that a request reads, for `Output::check`.
std::vector<std::string> files_of(const Request& request);

// Each adds its commands to opdiff's.
void add_run(Command& opdiff);
void add_list(Command& opdiff);
void add_selftest(Command& opdiff);
void add_signoff(Command& opdiff);
void add_identity(Command& opdiff);
void add_gate(Command& opdiff);
void add_bench(Command& opdiff);
void add_trace(Command& opdiff);
void add_quality(Command& opdiff);

}  // namespace opdiff::cli
