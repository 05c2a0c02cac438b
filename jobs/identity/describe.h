// `opdiff identity`: the facts of a host and its targets, and the changes between two sets of them.
#pragma once

#include <opdiff/check/run.h>
#include <opdiff/core/document.h>

#include <filesystem>

namespace opdiff {

/// The host's facts, and those of the targets that are named. Each runs a few cases first, so that
/// what it loads on first use shows. Whether its results are right has no part in the verdict.
Document describe_identity(const Request& request, const Observer& observer = {});

/// Fails if a fact differs. Each file is any JSON with `identity` at its top and in its `sections`.
Document diff_identities(const std::filesystem::path& before, const std::filesystem::path& after);

}  // namespace opdiff
