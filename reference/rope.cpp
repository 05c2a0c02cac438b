#include <opdiff/reference/rope.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/arrays.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff {

double unscaled_frequency(const Rope& rope, Index pair) {
  return std::pow(rope.base, -static_cast<double>(pair) / static_cast<double>(rope.pairs()));
}

double rope_frequency(const Rope& rope, Index pair) {
  const double frequency = unscaled_frequency(rope, pair);
  return frequency * rope.slowdown(pair, frequency);
}

Rotation::Rotation(const Rope& rope, const Tensors& inputs)
    : rope_(rope),
      cos_(Tensor::empty(DType::fp64, {rope.tokens, rope.pairs()})),
      sin_(Tensor::empty(DType::fp64, cos_.shape)) {
  const std::vector<double> positions = read_values(inputs["positions"]);
  std::vector<double> frequencies(rope.table ? 0 : rope.pairs());
  for (Index i = 0; i < std::ssize(frequencies); ++i) frequencies[i] = rope_frequency(rope, i);
  const double amplitude = rope.amplitude();
  parallel_ranges(rope.tokens, 256, [&](Index first, Index count) {
    for (Index token = first; token < first + count; ++token) {
      const auto position = static_cast<Index>(positions[token]);
      if (position < 0 || position > rope.max_position) {
        throw UsageError(fmt::format("rope needs positions from 0 to max_position={}, not {}",
                                     rope.max_position, position));
      }
      double* cos = as_matrix(cos_).row(token).data();
      double* sin = as_matrix(sin_).row(token).data();
      if (rope.table) {
        read_values(inputs["cos"][position], cos);
        read_values(inputs["sin"][position], sin);
      }
      for (Index i = 0; i < std::ssize(frequencies); ++i) {
        const double angle = positions[token] * frequencies[i];
        cos[i] = amplitude * std::cos(angle);
        sin[i] = amplitude * std::sin(angle);
      }
    }
  });
}

void Rotation::apply(Index first_token, Index tokens, Matrix& heads) const {
  const Index per_token = heads.rows() / tokens;
  const Index pairs = rope_.pairs();
  vectorised([&] {
    for (Index row = 0; row < heads.rows(); ++row) {
      const Index start = (first_token + (row / per_token)) * pairs;
      const double* cos = cos_.as<const double>() + start;
      const double* sin = sin_.as<const double>() + start;
      for_each_pair(rope_, [cos, sin, x = &heads(row, 0)](Index i, Index first, Index second) {
        const double u = x[first];
        const double v = x[second];
        x[first] = u * cos[i] - v * sin[i];
        x[second] = u * sin[i] + v * cos[i];
      });
    }
  });
}

Tensors rope_reference(const Case& c, const Tensors& inputs) {
  const auto rope = read<Rope>(c);
  const Rotation rotation(rope, inputs);
  Tensors results;
  for (const Rope::Operand& operand : rope.operands()) {
    const Tensor& x = inputs[operand.input];
    results.assign(operand.output, in_pieces(x.shape, [&](Index first, Index tokens) {
                     Matrix heads = rows_of(x, first, tokens);
                     rotation.apply(first, tokens, heads);
                     return heads;
                   }));
  }
  return results;
}

}  // namespace opdiff
