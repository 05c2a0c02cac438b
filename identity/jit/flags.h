// nvcc's command lines, as data. nvcc hands its flags to a shell and to other programs, so those
// from a cache reach it only if they are known to be harmless.
#pragma once

#include <string>
#include <vector>

namespace opdiff::jit {

using Words = std::vector<std::string>;

/// Undoes quoting, and expands nothing.
Words shell_words(const std::string& line);

/// A compiler's command line without the program, the source and the output.
Words flags_among(const Words& words);
/// Empty if it compiles no kernel.cu.
std::string source_among(const Words& words);

struct SortedFlags {
  Words harmless;
  Words refused;
  Words include_folders;
};
SortedFlags sort_flags(const Words& flags);

}  // namespace opdiff::jit
