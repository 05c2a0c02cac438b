#pragma once

#include <opdiff/core/report.h>

#include <string>

namespace opdiff {

/// The format is in docs/command-line.md.
std::string to_json(const Report& report);

}  // namespace opdiff
