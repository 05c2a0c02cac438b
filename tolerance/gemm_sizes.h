// What the scales of a GEMM are made of, measured while its reference is computed. Internal.
#pragma once

#include <opdiff/reference/gemm.h>
#include <opdiff/tolerance/terms.h>

#include <array>
#include <optional>

namespace opdiff {

/// The parts of each element's scale.
enum class GemmPart : std::uint8_t {
  of_products,  ///< |factor| sqrt(sum (ab)^2): what independent errors in the products add up to
  of_sum,       ///< |factor sum ab|: what errors in the running sum add up to
  of_addends,   ///< |beta c| + |bias|
};

/// The reference and those parts, each in the result's shape. A part may have any sign.
struct GemmSizes {
  Tensor reference;
  std::array<Tensor, 3> parts;  ///< one with no data is 0

  [[nodiscard]] const Tensor& part(GemmPart which) const {
    return parts.at(static_cast<std::size_t>(which));
  }
};

GemmSizes measure_sizes(const Gemm& gemm, const Path& path, const GemmProducts& products,
                        const Shape& shape);

/// For a screen: `of_products` may be too small, and the sums of a 16-bit result are made in fp32.
/// Empty if fp32 has too little range.
std::optional<GemmSizes> estimate_sizes(const Gemm& gemm, const Path& path,
                                        const GemmProducts& products, const TensorSpec& output);

/// Replaces the estimates of some of a piece's rows by the real values.
void measure_rows(const Gemm& gemm, const Path& path, const GemmProducts& products,
                  const Gemm::Piece& piece, const std::vector<Index>& rows, const GemmSizes& sizes);

/// The sum of some parts, and no less than `least`.
Scale scale_of(const GemmSizes& sizes, const std::vector<GemmPart>& parts, double least = 0);

}  // namespace opdiff
