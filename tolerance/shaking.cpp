#include <opdiff/tolerance/shaking.h>

#include <opdiff/core/random.h>
#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/rows.h>

#include <array>
#include <cmath>

namespace opdiff {
namespace {

/// Whole numbers throughout are masks or indices, which no kernel rounds.
bool may_be_shaken(const Tensor& wide) {
  if (is_integer(wide.dtype)) return false;
  const auto* values = wide.as<const double>();
  return std::any_of(values, values + wide.size(), [](double x) { return x != std::trunc(x); });
}

/// Each value moved by a share of itself, whose rms is `step`. A negative step gives the opposite
/// moves.
Tensors shaken(const Tensors& wide, Index shake, double step) {
  Tensors moved;
  for (const auto& [name, tensor] : wide) {
    const Random random = Random(name).stream(std::to_string(shake));
    const auto move = [&, from = tensor.as<const double>()](Index first, Index count,
                                                            double* values) {
      random.fill_uniform(first, count, values);
      for (Index i = 0; i < count; ++i)
        values[i] = from[first + i] * (1 + step * std::sqrt(12) * (values[i] - 0.5));
    };
    moved.assign(name, may_be_shaken(tensor) ? generate_tensor(DType::fp64, tensor.shape, move)
                                             : copy_of(tensor));
  }
  return moved;
}

}  // namespace

Tensors widened(const Tensors& inputs) {
  Tensors wide;
  for (const auto& [name, tensor] : inputs)
    wide.assign(name, is_integer(tensor.dtype) ? copy_of(tensor) : converted(tensor, DType::fp64));
  return wide;
}

Tensors measure_moves(const Tensors& inputs, const ExactFunction& exact, const Tensors& reference) {
  constexpr double step = 0x1p-16;  // small enough to be linear
  Tensors moves;
  for (const auto& [name, tensor] : reference) {
    moves.assign(name, Tensor::empty(DType::fp64, tensor.shape));
    in_rows(moves[name]).setZero();
  }
  const Tensors wide = widened(inputs);
  for (Index shake = 0; shake < margins::shakes; ++shake) {
    const Tensors results = exact(shaken(wide, shake, step));
    for (const NamedTensor& before : reference) {
      const Tensor& now = results[before.name];
      if (now.shape != before.tensor.shape) continue;
      auto squares = in_rows(moves[before.name]);
      parallel_ranges(
          squares.rows(), ceil_div(1 << 14, squares.cols()), [&](Index first, Index count) {
            squares.middleRows(first, count) += finite_part(
                (in_rows(now) - in_rows(before.tensor)).middleRows(first, count).square());
          });
    }
  }
  for (const auto& [name, squares] : moves)
    in_rows(squares) = (in_rows(squares) / margins::shakes).sqrt() / step;
  return moves;
}

bool repeats(const ExactFunction& exact, const Tensors& inputs, const Tensors& reference) {
  const Tensors again = exact(widened(inputs));
  return std::ranges::all_of(reference, [&](const NamedTensor& first) {
    const Tensor& second = again[first.name];
    if (second.shape != first.tensor.shape) return false;
    const double change = finite_part(in_rows(second) - in_rows(first.tensor)).abs().maxCoeff();
    return change <= 0x1p-30 * finite_part(in_rows(second)).abs().maxCoeff();
  });
}

Tensors without_jumps(const Tensors& outputs, const Path& path, const Tensors& inputs,
                      const ExactFunction& exact, const Tensors& reference) {
  const Tensors wide = widened(inputs);
  Tensors values;
  for (const auto& [name, tensor] : outputs) values.assign(name, converted(tensor, DType::fp64));
  // How many integers it settled.
  const auto excuse = [&](Index shake, double step) {
    const std::array<Tensors, 2> runs = {exact(shaken(wide, shake, step)),
                                         exact(shaken(wide, shake, -step))};
    Index settled = 0;
    for (const auto& [name, right] : reference) {
      if (runs[0][name].shape != right.shape || runs[1][name].shape != right.shape) continue;
      const bool is_exact = is_integer(outputs[name].dtype);
      auto own = in_rows(values[name]);
      for (std::size_t side = 0; side < 2; ++side) {
        const auto there = in_rows(runs[side][name]);
        const Matrix jump = (there - in_rows(right)).abs();
        // Opposite moves are alike in size wherever the function is smooth.
        const Matrix other = (in_rows(runs[1 - side][name]) - in_rows(right)).abs();
        const Matrix reach =
            (other < margins::jump_share * jump).select(margins::jump_share * jump, -1);
        const auto landed =
            (is_exact ? (own == there && jump > 0).eval() : ((own - there).abs() <= reach).eval());
        if (is_exact) settled += landed.count();
        own = landed.select(in_rows(right), own);
      }
    }
    return settled;
  };
  // In a tie of many, each order turns up only now and then, so the search goes on while it finds
  // some.
  Index end = margins::shakes;
  for (Index shake = 0; shake < std::min(end, margins::most_shakes); ++shake) {
    if (excuse(shake, margins::fp32_jump_reach) > 0) end = shake + (4 * margins::shakes);
  }
  for (Index shake = 0; shake < margins::shakes && path.admits(Shortcut::intermediates); ++shake)
    excuse(shake, inner_format(path).epsilon());

  Tensors kept;
  for (const auto& [name, tensor] : outputs)
    kept.assign(name, converted(values[name], tensor.dtype));
  return kept;
}

}  // namespace opdiff
