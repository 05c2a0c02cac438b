#include <opdiff/reference/rope.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/matrix.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff {

namespace {

/// The heads of one token, in place.
void rotate(const Rope& rope, const MatrixView& cos, const MatrixView& sin,
            Eigen::Map<Matrix> heads) {
  for (Index head = 0; head < heads.rows(); ++head) {
    for (Index i = 0; i < rope.pairs(); ++i) {
      const auto [first, second] = rope.channels(i);
      const double u = heads(head, first);
      const double v = heads(head, second);
      heads(head, first) = u * cos(0, i) - v * sin(0, i);
      heads(head, second) = u * sin(0, i) + v * cos(0, i);
    }
  }
}

}  // namespace

double unscaled_frequency(const Rope& rope, Index pair) {
  return std::pow(rope.base, -static_cast<double>(pair) / static_cast<double>(rope.pairs()));
}

double rope_frequency(const Rope& rope, Index pair) {
  const double frequency = unscaled_frequency(rope, pair);
  return frequency * rope.slowdown(pair, frequency);
}

Tensors rope_reference(const Case& c, const Tensors& inputs) {
  const auto rope = read<Rope>(c);
  const std::vector<double> positions = read_values(inputs["positions"]);
  Column frequencies(rope.pairs());
  for (Index i = 0; i < rope.pairs(); ++i) frequencies[i] = rope_frequency(rope, i);

  Matrix cos(rope.tokens, rope.pairs());
  Matrix sin(rope.tokens, rope.pairs());
  parallel_ranges(rope.tokens, 256, [&](Index first, Index count) {
    for (Index token = first; token < first + count; ++token) {
      const auto position = static_cast<Index>(positions[token]);
      if (position < 0 || position > rope.max_position) {
        throw UsageError(fmt::format("rope needs positions from 0 to max_position={}, not {}",
                                     rope.max_position, position));
      }
      if (rope.table) {
        read_values(inputs["cos"][position], cos.row(token).data());
        read_values(inputs["sin"][position], sin.row(token).data());
      } else {
        cos.row(token) = rope.amplitude() * (positions[token] * frequencies).cos();
        sin.row(token) = rope.amplitude() * (positions[token] * frequencies).sin();
      }
    }
  });

  Tensors results;
  for (const Rope::Operand& operand : rope.operands()) {
    const Tensor result = Tensor::empty(DType::fp64, inputs[operand.input].shape);
    parallel_ranges(rope.tokens, ceil_div(1 << 14, operand.heads * rope.dim),
                    [&](Index first, Index count) {
                      const Tensor piece = result.slice(0, first, count);
                      read_values(inputs[operand.input].slice(0, first, count), piece.as<double>());
                      for (Index i = 0; i < count; ++i)
                        rotate(rope, cos.row(first + i), sin.row(first + i), as_matrix(piece[i]));
                    });
    results.assign(operand.output, result);
  }
  return results;
}

}  // namespace opdiff
