#pragma once

#include <opdiff/core/report.h>

namespace opdiff {

/// One page that needs no other file, and has no script.
std::string to_html(const Report& report);

}  // namespace opdiff
