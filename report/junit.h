#pragma once

#include <opdiff/core/report.h>

#include <string>

namespace opdiff {

/// A test suite for each section and a test case for each case.
std::string to_junit(const Report& report);

}  // namespace opdiff
