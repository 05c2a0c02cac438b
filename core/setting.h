#pragma once

#include <string>
#include <vector>

namespace opdiff {

struct Setting {
  std::string name;
  std::string value;
};
using Settings = std::vector<Setting>;

}  // namespace opdiff
