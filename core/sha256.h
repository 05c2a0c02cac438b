// SHA-256, as 64 hex digits.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace opdiff {

std::string sha256(std::string_view bytes);

/// Streams the file. Throws `UsageError`, naming it and the cause.
std::string sha256_of_file(const std::filesystem::path& file);

}  // namespace opdiff
