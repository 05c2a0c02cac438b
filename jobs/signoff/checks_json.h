#pragma once

#include <opdiff/core/document.h>
#include <opdiff/core/json.h>

namespace opdiff {

inline Json checks_json(const std::vector<Part>& parts) {
  Json all = Json::array();
  for (const Part& part : parts) {
    for (const Check& check : part.checks) {
      all.push_back({{"name", check.name},
                     {"verdict", name_of(check.verdict)},
                     {"message", check.message},
                     {"detail", check.detail}});
    }
  }
  return all;
}

}  // namespace opdiff
