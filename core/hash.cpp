#include <opdiff/core/hash.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace opdiff {

std::uint64_t hash_text(std::string_view text, std::uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

std::string hash_tensors(const Tensors& tensors) {
  std::uint64_t hash = 0;
  for (const auto& [name, tensor] : tensors) {
    const Tensor elements = contiguous(tensor);
    hash = hash_text(
        fmt::format("{} {} {}", name, name_of(tensor.dtype), fmt::join(tensor.shape, ",")), hash);
    hash = hash_text({elements.as<const char>(), elements.bytes()}, hash);
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace opdiff
