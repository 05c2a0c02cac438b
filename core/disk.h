// Whole files. Each function throws `UsageError`, naming the file and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace opdiff {

/// A file that is longer than `most_bytes` is refused. A pipe will do.
std::string read_file(const std::filesystem::path& file, std::size_t most_bytes);

/// Whatever happens to the process or the disk, the file is the old one or the new one, whole.
void replace_file(const std::filesystem::path& file, std::string_view bytes);

/// The folder of libopdiff.so, and the file itself.
std::filesystem::path own_folder();
std::filesystem::path own_library();

}  // namespace opdiff
