#pragma once

#include <filesystem>
#include <string>

namespace opdiff {

/// Changes whenever the file is written or replaced. Empty if there is no such file. For a folder
/// it is the time now, in the ticks of file times.
std::string stamp_of(const std::filesystem::path& file);

}  // namespace opdiff
