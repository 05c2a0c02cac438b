#include <opdiff/tolerance/rope.h>

#include <opdiff/core/values.h>
#include <opdiff/reference/rope.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/row_terms.h>

#include <cmath>

namespace opdiff {
namespace {

/// One head of a few tokens, with the two channels of each pair apart.
struct SampledPairs {
  Sample elements;  ///< all first channels, then all second ones
  Matrix u;
  Matrix v;
  Column positions;
  Matrix cos;  ///< exact, or as the tables give it
  Matrix sin;
};

SampledPairs sample_pairs(const Rope& rope, const Rope::Operand& operand, const Tensors& inputs,
                          const Column& frequencies) {
  const std::vector<Index> tokens = evenly_spaced(rope.tokens, margins::sample_rows);
  const std::vector<double> positions = read_values(inputs["positions"]);
  const Index rows = std::ssize(tokens);
  const Index pairs = rope.pairs();
  const Matrix blank(rows, pairs);
  SampledPairs sample{Sample(rows, 2 * pairs), blank, blank, Column(rows), blank, blank};
  for (Index r = 0; r < rows; ++r) {
    const Index row = (tokens[r] * operand.heads) + (r % operand.heads);
    const Matrix x = to_matrix(inputs[operand.input][tokens[r]][r % operand.heads]);
    for (Index i = 0; i < pairs; ++i) {
      const auto [first, second] = rope.channels(i);
      sample.elements(r, i) = row * rope.dim + first;
      sample.elements(r, pairs + i) = row * rope.dim + second;
      sample.u(r, i) = x(first);
      sample.v(r, i) = x(second);
    }
    const double position = sample.positions[r] = positions[tokens[r]];
    if (rope.table) {
      sample.cos.row(r) = to_matrix(inputs["cos"][static_cast<Index>(position)]);
      sample.sin.row(r) = to_matrix(inputs["sin"][static_cast<Index>(position)]);
    } else {
      sample.cos.row(r) = rope.amplitude() * (position * frequencies).cos();
      sample.sin.row(r) = rope.amplitude() * (position * frequencies).sin();
    }
  }
  return sample;
}

/// The rotation with its cosines, sines and products rounded to `dtype`.
Matrix rotate(const SampledPairs& sample, const Matrix& exact_cos, const Matrix& exact_sin,
              DType dtype) {
  const Matrix cos = rounded({dtype}, exact_cos);
  const Matrix sin = rounded({dtype}, exact_sin);
  Matrix y(sample.elements.rows(), sample.elements.cols());
  y << rounded({dtype}, sample.u * cos) - rounded({dtype}, sample.v * sin),
      rounded({dtype}, sample.u * sin) + rounded({dtype}, sample.v * cos);
  return y;
}

double fp32(double value) { return static_cast<float>(value); }

/// The three usual ways to fp32 angles.
std::vector<Emulation> emulate_angles(const Rope& rope, const SampledPairs& sample) {
  const auto pairs = static_cast<double>(rope.pairs());
  const double step = fp32(std::pow(rope.base, fp32(-1 / pairs)));
  Matrix by_power(sample.u.rows(), rope.pairs());
  Matrix by_exp = by_power;
  Matrix by_steps = by_power;
  for (Index i = 0; i < rope.pairs(); ++i) {
    const double exponent = fp32(static_cast<double>(i) / pairs);
    const double logarithm = fp32(exponent * fp32(std::log(rope.base)));
    by_power.col(i) = sample.positions * fp32(1 / fp32(std::pow(rope.base, exponent)));
    by_exp.col(i) = sample.positions * fp32(std::exp(-logarithm));
    by_steps.col(i) = sample.positions;
    if (i > 0) by_steps.col(i) = (by_steps.col(i - 1) * step).cast<float>().cast<double>();
  }
  const auto turn = [&](const Matrix& unscaled) {
    Matrix angles = rounded({DType::fp32}, unscaled);
    for (Index i = 0; i < rope.pairs(); ++i)
      angles.col(i) *= fp32(rope.slowdown(i, unscaled_frequency(rope, i)));
    angles = rounded({DType::fp32}, angles);
    return rotate(sample, rope.amplitude() * angles.cos(), rope.amplitude() * angles.sin(),
                  DType::fp32);
  };
  return {{"frequencies by pow", turn(by_power)},
          {"frequencies by exp", turn(by_exp)},
          {"angles by repeated multiplication", turn(by_steps)}};
}

/// Some tokens, each as one row.
struct RotatedTokens {
  /// The length of each pair, in both of its channels. Channels that are only copied get 0, and so
  /// must be exact.
  Matrix lengths;
  Matrix result;

  RotatedTokens(const Rope& rope, const Rotation& rotation, const Tensor& x, const Rows& tokens)
      : result(rows_of(x, tokens.first, tokens.count)) {
    lengths.resize(result.rows(), result.cols());
    lengths.rightCols(rope.dim - (2 * rope.pairs())).setZero();
    const double amplitude = rope.amplitude();
    vectorised([&] {
      for (Index row = 0; row < result.rows(); ++row) {
        for_each_pair(rope, [amplitude, from = &result(row, 0), to = &lengths(row, 0)](
                                Index, Index first, Index second) {
          to[first] = to[second] =
              amplitude * std::sqrt((from[first] * from[first]) + (from[second] * from[second]));
        });
      }
    });
    rotation.apply(tokens.first, tokens.count, result);
    for (Matrix* each : {&lengths, &result})
      each->resize(tokens.count, each->size() / tokens.count);
  }
};

Expectation expect_operand(const Case& c, const Rope& rope, const Rope::Operand& operand,
                           const Tensors& inputs, const Rotation& rotation) {
  const std::vector<double> positions = read_values(inputs["positions"]);
  Column frequencies(rope.pairs());
  for (Index i = 0; i < rope.pairs(); ++i) frequencies[i] = rope_frequency(rope, i);
  // A frequency errs more with each multiplication that led to it, or with the size of its
  // exponent.
  Matrix drift = Matrix::Zero(operand.heads, rope.dim);
  for (Index i = 0; i < rope.pairs() && !rope.table; ++i) {
    const auto [first, second] = rope.channels(i);
    const double unscaled = unscaled_frequency(rope, i);
    // A blend of the two frequencies errs as its faster part does, and in its weights too.
    const double slowdown = rope.slowdown(i, unscaled);
    const bool is_blend = slowdown < 1 && slowdown > 1 / rope.factor;
    drift.col(first) = (is_blend ? 2 * unscaled : frequencies[i]) *
                       (1 + static_cast<double>(i) / 4 - std::log(unscaled) / 2);
    drift.col(second) = drift.col(first);
  }
  drift.resize(1, drift.size());
  const Remembered<RotatedTokens> rotated([=, x = inputs[operand.input]](const Rows& tokens) {
    return RotatedTokens(rope, rotation, x, tokens);
  });
  const Scale wide = [=](const Rows& tokens) {
    Matrix scale(tokens.count, drift.size());
    for (Index i = 0; i < tokens.count; ++i)
      set(scale.middleRows(i, 1),
          rotated(tokens).lengths.row(i) * (1 + positions[tokens.first + i] * drift));
    return scale;
  };

  const SampledPairs sample = sample_pairs(rope, operand, inputs, frequencies);
  const auto arithmetic_in = [&](DType dtype) {
    return std::vector<Emulation>{{"tables and products in " + std::string(name_of(dtype)),
                                   rotate(sample, sample.cos, sample.sin, dtype)}};
  };
  std::vector<Term> terms;
  terms.push_back({"fp32 arithmetic", Term::Width::fp32, wide, margins::wide_floor,
                   rope.table ? arithmetic_in(DType::fp32) : emulate_angles(rope, sample)});
  // RoPE has no matrix product, so the tf32 paths are fp32 here.
  if (c.path.admits(Shortcut::intermediates) && c.path.result != DType::fp32) {
    const Format& narrow = format_of(c.path.result);
    terms.push_back({"16-bit arithmetic", Term::Width::narrow,
                     [rotated, least = 2 * narrow.smallest_normal()](const Rows& tokens) {
                       return at_least(least, rotated(tokens).lengths);
                     },
                     rounding_floor(narrow.epsilon()), arithmetic_in(narrow.dtype)});
  }
  // The heads of a token share their rounded angles, so they make one row.
  return expect_lazily(
      rope.signature(c.path).output(operand.output),
      [rotated](const Rows& tokens) { return rotated(tokens).result; }, operand.heads * rope.dim,
      sample.elements, std::move(terms));
}

}  // namespace

Expectations rope_expectations(const Case& c, const Tensors& inputs) {
  const auto rope = read<Rope>(c);
  const Rotation rotation(rope, inputs);
  Expectations expectations;
  for (const Rope::Operand& operand : rope.operands()) {
    expectations.push_back(expect_operand(c, rope, operand, inputs, rotation));
  }
  return expectations;
}

}  // namespace opdiff
