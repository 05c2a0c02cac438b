#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace opdiff {

/// What a 64-bit ELF file says of its own making. All is empty for any other file.
struct ElfNotes {
  bool is_elf = false;
  std::string build_id;
  std::vector<std::string> compilers;
  /// From -frecord-gcc-switches, or uncompressed debug information.
  std::vector<std::string> flags;
  std::string macros;  ///< those that OPDIFF_PLUGIN saw
};

ElfNotes read_elf_notes(const std::filesystem::path& file);

/// The size and the contents of the sections whose names start with one of these, in the file's
/// order. Throws `UsageError` if they hold more than the file does.
std::vector<std::string> elf_sections(const std::filesystem::path& file,
                                      const std::vector<std::string>& starts);

/// The names of the libraries that it links.
std::vector<std::string> needed_libraries(const std::filesystem::path& file);

}  // namespace opdiff
