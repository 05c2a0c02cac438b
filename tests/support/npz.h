#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace opdiff::test {

/// The raw data of each array in an archive of version 1.0 .npy files.
std::map<std::string, std::string> read_npz(const std::filesystem::path& file);

}  // namespace opdiff::test
