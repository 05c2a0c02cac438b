// What the name of a tensor tells.
#pragma once

#include <opdiff/core/setting.h>
#include <opdiff/core/tensor.h>

#include <optional>

namespace opdiff::trace {

/// With "layer2" before "layer10".
bool naturally_before(std::string_view one, std::string_view another);

/// The name without its digits, which is the same in every layer.
std::string kind_of(std::string_view name);
/// Its first number.
std::optional<Index> layer_of(std::string_view name);

bool names_tokens(std::string_view name);
bool names_logits(std::string_view name);
/// -1 for what comes before the numbered layers, 1 and 2 for what comes after, and otherwise 0.
int end_of(std::string_view name);

/// What each {word} of the pattern stands for, which is digits, and what * does, which is anything.
std::optional<Settings> match(std::string_view pattern, std::string_view name);
std::string fill(std::string pattern, const Settings& values);

}  // namespace opdiff::trace
