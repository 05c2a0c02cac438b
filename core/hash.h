#pragma once

#include <opdiff/core/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace opdiff {

/// XXH3: the same on every machine, and not cryptographic.
std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0);

/// 16 hex digits over the names, types, shapes and bits of the tensors, whatever their strides.
std::string hash_tensors(const Tensors& tensors);

}  // namespace opdiff
