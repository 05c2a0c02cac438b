#include <opdiff/reference/rope.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/matrix.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff {

double rope_frequency(const Rope& rope, Index pair) {
  return std::pow(rope.base, -static_cast<double>(pair) / static_cast<double>(rope.pairs()));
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
        cos.row(token) = (positions[token] * frequencies).cos();
        sin.row(token) = (positions[token] * frequencies).sin();
      }
    }
  });

  Tensors results;
  for (const Rope::Operand& operand : rope.operands()) {
    const Tensor result = Tensor::empty(DType::fp64, inputs[operand.input].shape);
    read_values(inputs[operand.input], result.as<double>());
    auto y = as_matrix(result);
    for (Index row = 0; row < y.rows(); ++row) {
      const Index token = row / operand.heads;
      for (Index i = 0; i < rope.pairs(); ++i) {
        const auto [first, second] = rope.channels(i);
        const double u = y(row, first);
        const double v = y(row, second);
        y(row, first) = u * cos(token, i) - v * sin(token, i);
        y(row, second) = u * sin(token, i) + v * cos(token, i);
      }
    }
    results.assign(operand.output, result);
  }
  return results;
}

}  // namespace opdiff
