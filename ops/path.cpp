#include <opdiff/ops/path.h>

#include <opdiff/core/errors.h>

#include <algorithm>

namespace opdiff {
namespace {

std::vector<Path> make_paths() {
  using enum DType;
  using enum Shortcut;
  std::vector<Path> paths;
  const auto plain = [&](std::string_view name, DType storage, DType operand, DType result,
                         std::string_view summary) {
    paths.push_back({name, name, storage, operand, result, {}, summary});
    if (operand != fp32) paths.back().shortcuts = {intermediates};
  };
  const auto variant = [&](std::string_view name, std::vector<Shortcut> shortcuts,
                           std::string_view summary) {
    Path path = paths.back();
    path.name = name;
    path.shortcuts = std::move(shortcuts);
    path.summary = summary;
    paths.push_back(path);
  };
  constexpr auto usual =
      "fp32 sums; probabilities, split-KV outputs and RoPE arithmetic in 16 bits";
  constexpr auto strict = "fp32 throughout, and one final rounding";
  constexpr auto eager = "the result of every step in 16 bits, scores included";
  constexpr auto approx =
      "activations, a softcap's tanh, and softmax's exp and log good to 11 bits";
  constexpr auto split_k = "split-K partial sums in 16 bits";

  plain("fp32", fp32, fp32, fp32, "fp32 throughout, in any order");
  variant("fp32-approx", {approximate_functions}, approx);
  plain("tf32", fp32, tf32, fp32, "operands of matrix products rounded to 10 mantissa bits");
  variant("tf32-truncated", {intermediates, truncated_operands}, "operands cut toward zero");
  plain("bf16", bf16, bf16, bf16, usual);
  variant("bf16-strict", {}, strict);
  variant("bf16-eager", {intermediates, eager_steps}, eager);
  variant("bf16-split-k", {intermediates, eager_steps, split_k_partials}, split_k);
  variant("bf16-approx", {intermediates, approximate_functions}, approx);
  plain("fp16", fp16, fp16, fp16, usual);
  variant("fp16-strict", {}, strict);
  variant("fp16-eager", {intermediates, eager_steps}, eager);
  variant("fp16-split-k", {intermediates, eager_steps, split_k_partials}, split_k);
  variant("fp16-accum", {intermediates, narrow_accumulator}, "sums over k or over keys in fp16");
  variant("fp16-approx", {intermediates, approximate_functions}, approx);
  plain("fp8", e4m3fn, e4m3fn, bf16, "8-bit inputs; 14-bit sums, moved to fp32 every 128 terms");
  variant("fp8-fast-accum", {intermediates, narrow_accumulator},
          "14-bit sums, never moved to fp32");
  variant("fp8-eager", {intermediates, eager_steps},
          "inputs dequantised to bf16, and every step in it");
  plain("fp4", e2m1, e2m1, bf16, "e2m1 inputs with block scales; fp32 sums");
  variant("fp4-eager", {intermediates, eager_steps},
          "inputs dequantised to bf16, and every step in it");
  return paths;
}

}  // namespace

bool Path::admits(Shortcut shortcut) const {
  return std::ranges::find(shortcuts, shortcut) != shortcuts.end();
}

const std::vector<Path>& all_paths() {
  static const std::vector<Path> paths = make_paths();
  return paths;
}

const Path& find_path(std::string_view name) { return choose_named("path", name, all_paths()); }

const Path& plain_path_of(DType storage) {
  if (storage == DType::uint8) return find_path("fp4");
  if (storage >= DType::e4m3fn && storage <= DType::e5m2fnuz) return find_path("fp8");
  const auto found = std::ranges::find(all_paths(), storage, &Path::storage);
  if (found != all_paths().end()) return *found;
  throw UsageError("no precision path takes " + std::string(name_of(storage)) + " inputs");
}

}  // namespace opdiff
