// What opdiff and opdiff-keeper agree on. Internal.
//
// opdiff-keeper INPUT OUTPUT ERRORS FOLDER COMMAND... sends the command's process id over its
// socket, and later its wait status. If it cannot start, it sends minus errno and the place of the
// argument that is to blame.
#pragma once

#include <string>
#include <vector>

namespace opdiff {

constexpr int keeper_socket = 3;
constexpr int keeper_command = 5;

/// As exec takes them.
inline std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace opdiff
