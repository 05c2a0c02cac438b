#include <opdiff/tolerance/attention.h>

#include <opdiff/reference/attention.h>
#include <opdiff/tolerance/attention_emulation.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/terms.h>

#include <cmath>

namespace opdiff {
namespace {

using Moment = AttentionArithmetic::Moment;

/// What independent relative errors in the probabilities add up to, in the output and in the LSE.
struct Roots {
  Matrix out;  ///< sqrt(sum p^2 v^2)
  Column lse;  ///< sqrt(sum p^2)
};

/// The parts of each element's scale. All are 0 for a query that sees no key.
struct Sizes {
  Roots plain;
  Roots narrow;       ///< the same, given that small probabilities are subnormal once rounded
  Column score_root;  ///< sqrt(sum (scale q k)^2) for a key drawn by its probability
  Column top;         ///< 1 + |top score|
  Column keys;        ///< how many are visible
};

bool rounds_probabilities(const Path& path) { return path.admits(Shortcut::intermediates); }

/// Probabilities in an 8-bit format are rounded before they are normalised: after it, too few
/// would survive.
bool may_normalise_first(const Path& path) { return !path.is_fp8(); }

/// A subnormal probability errs as a larger normal one would. Those that round to 0 all err the
/// same way, so their loss adds up in full.
void measure_subnormals(const Path& path, const AttentionTile& tile, const Matrix& v_squared,
                        Roots& roots) {
  const Format& format = format_of(path.operand);
  const double rounding = rounding_floor(format.epsilon());
  const MatrixView& p = tile.probabilities;
  Column normal = Column::Constant(p.rows(), format.smallest_normal());
  if (!may_normalise_first(path)) normal *= p.rowwise().maxCoeff();

  Matrix effective(p.rows(), p.cols());
  Matrix lost(p.rows(), p.cols());
  const double plateau = format.epsilon() / std::sqrt(12) / rounding;
  for (Index i = 0; i < p.rows(); ++i) {
    const auto amplified = p.row(i) / rounding;
    effective.row(i) = p.row(i).max(amplified.min(plateau * normal[i])).square();
    lost.row(i) = (p.row(i) <= normal[i] * format.epsilon() / 2).select(amplified, 0);
  }
  roots.out.middleRows(tile.first_row, p.rows()) =
      (multiply(effective, v_squared) + multiply(lost, tile.v).square()).sqrt();
  roots.lse.segment(tile.first_row, p.rows()) =
      (effective.rowwise().sum() + lost.rowwise().sum().square()).sqrt();
}

void measure_tile(const Attention& attention, const Path& path, const AttentionTile& tile,
                  Sizes& sizes) {
  const Index queries = tile.q.rows();
  const auto rows = [&](Column& column) { return column.segment(tile.first_row, queries); };
  const Matrix p_squared = tile.probabilities.square();
  const Matrix v_squared = tile.v.square();
  sizes.plain.out.middleRows(tile.first_row, queries) = multiply(p_squared, v_squared).sqrt();
  rows(sizes.plain.lse) = p_squared.rowwise().sum().sqrt();
  if (sizes.narrow.out.size() > 0) measure_subnormals(path, tile, v_squared, sizes.narrow);

  const Matrix k_squared = multiply(tile.probabilities, tile.k.square());
  for (Index i = 0; i < queries; ++i) {
    const Index keys = attention.visible_keys(tile.first_query + i).size();
    if (keys == 0) continue;
    const Index row = tile.first_row + i;
    sizes.score_root[row] =
        attention.resolved_scale() * std::sqrt((tile.q.row(i).square() * k_squared.row(i)).sum());
    sizes.top[row] = 1 + std::abs(tile.top_scores[i]);
    sizes.keys[row] = static_cast<double>(keys);
  }
}

/// One source of error, for both outputs.
struct Source {
  std::string name;
  Term::Width width;
  double floor;
  Matrix out_scale;
  Column lse_scale;
  std::vector<AttentionArithmetic> emulations;
};

std::vector<AttentionArithmetic> probability_emulations(const Path& path) {
  std::vector<AttentionArithmetic> emulations;
  std::vector<Conversion> roundings = operand_roundings(path);
  if (roundings.empty()) roundings = {{path.operand}};
  for (const Conversion& rounding : roundings) {
    const std::string name = "probabilities in " + name_of(rounding);
    emulations.push_back({.name = name, .probabilities = rounding});
    if (rounding.rounding == Rounding::ties_away) continue;
    emulations.push_back({.name = name + ", summed after rounding, split-KV",
                          .probabilities = rounding,
                          .moment = Moment::summed_rounded,
                          .splits = 2,
                          .partial_outputs = path.result});
    if (may_normalise_first(path)) {
      emulations.push_back(
          {.name = "normalised " + name, .probabilities = rounding, .moment = Moment::normalised});
    }
  }
  return emulations;
}

std::vector<Source> list_sources(const Path& path, const Sizes& sizes, const Matrix& out,
                                 const Column& lse) {
  using enum Term::Width;
  const Column score = sizes.top + sizes.score_root;
  const Matrix sums = sizes.plain.out + out;
  // An error e in the score of key j moves the output by e p_j (v_j - out).
  const Matrix per_score = sizes.plain.out + out.colwise() * sizes.plain.lse;
  const Column none = Column::Zero(lse.size());
  std::vector<Source> sources;

  const Column wide = score + sizes.keys.sqrt() * margins::per_root_term;
  sources.push_back(
      {"fp32 arithmetic", fp32, margins::wide_floor, sums.colwise() * wide, wide + lse});
  std::vector<Summation> summations = wide_sums(path);
  // PyTorch's memory-efficient kernel computes fp32 attention this way, from the A100 on.
  if (path.operand == DType::fp32) summations.push_back(three_tf32_sum());
  for (const Summation& sum : summations) {
    sources.back().emulations.push_back(
        {.name = sum.name, .scores_sum = sum, .values_sum = sum, .steps = DType::fp32});
  }

  const Format& operand = format_of(path.operand);
  const Format& result = format_of(path.result);
  if (rounds_probabilities(path)) {
    // Equal probabilities round alike, which moves each result as a whole: the second square.
    const Roots& roots = sizes.narrow.out.size() > 0 ? sizes.narrow : sizes.plain;
    const double least = result.smallest_normal() * result.epsilon() / operand.epsilon();
    sources.push_back({"rounded probabilities", narrow, rounding_floor(operand.epsilon()),
                       at_least(2 * least, (roots.out.square() + out.square()).sqrt()),
                       (roots.lse.square() + sizes.keys.min(1)).sqrt(),
                       probability_emulations(path)});
  }
  if (const std::vector<Conversion> roundings = operand_roundings(path); !roundings.empty()) {
    const Column& size = path.admits(Shortcut::truncated_operands) ? score : sizes.score_root;
    sources.push_back({"rounded q and k", narrow, rounding_floor(operand.epsilon(), 2),
                       per_score.colwise() * size, size});
    for (const Conversion& rounding : roundings) {
      sources.back().emulations.push_back({.name = name_of(rounding), .q_and_k = rounding});
    }
  }
  if (path.admits(Shortcut::eager_steps)) {
    sources.push_back(
        {"16-bit scores",
         narrow,
         rounding_floor(result.epsilon(), 2),
         per_score.colwise() * score,
         score + lse,
         {{.name = "scores rounded twice", .steps = path.result},
          {.name = "q scaled first", .scaled_q = path.result, .steps = path.result}}});
  }
  if (const NarrowSums accumulators = narrow_sums(path); !accumulators.sums.empty()) {
    // Unless it is moved to fp32, a running sum is rounded once for every key.
    const bool long_chain = path.admits(Shortcut::narrow_accumulator);
    const Column roundings = long_chain ? sizes.keys : sizes.keys.min(128);
    const double floor = rounding_floor(accumulators.epsilon);
    const double terms = std::min(accumulators.rounded_terms, static_cast<double>(out.cols()));
    Source of_scores{"narrow sums of scores", narrow, floor * std::sqrt(terms),
                     per_score.colwise() * score, score};
    Source of_values{"narrow sums of values", narrow, floor / 2,
                     at_least(2 * accumulators.smallest_normal, sums).colwise() * roundings.sqrt(),
                     none};
    for (const Summation& sum : accumulators.sums) {
      of_scores.emulations.push_back({.name = sum.name, .scores_sum = sum});
      of_values.emulations.push_back({.name = sum.name, .values_sum = sum});
    }
    sources.push_back(std::move(of_scores));
    sources.push_back(std::move(of_values));
  }
  return sources;
}

}  // namespace

Expectations attention_expectations(const Case& c, const Tensors& inputs) {
  const auto attention = read<Attention>(c);
  const Index rows = attention.batch * attention.heads * attention.q_len;
  const Column zeros = Column::Zero(rows);
  Sizes sizes{{Matrix::Zero(rows, attention.dim), zeros}, {}, zeros, zeros, zeros};
  const bool short_range = format_of(c.path.operand).exponent_bits < 8;
  if (rounds_probabilities(c.path) && short_range) sizes.narrow = sizes.plain;
  const Tensors reference = attend(attention, inputs, [&](const AttentionTile& tile) {
    measure_tile(attention, c.path, tile, sizes);
  });

  const AttentionSample sample(attention, inputs);
  const Eigen::Map<const Column> lse(reference["lse"].as<const double>(), rows);
  std::vector<Term> out_terms;
  std::vector<Term> lse_terms;
  for (Source& source : list_sources(c.path, sizes, as_matrix(reference["out"]).abs(),
                                     (sizes.keys > 0).select(lse.abs(), 0))) {
    out_terms.push_back({source.name, source.width, std::move(source.out_scale), source.floor});
    lse_terms.push_back({source.name, source.width, source.lse_scale, source.floor});
    for (const AttentionArithmetic& arithmetic : source.emulations) {
      AttentionSample::Results results = sample.emulate(arithmetic);
      out_terms.back().emulations.push_back({arithmetic.name, std::move(results.out)});
      lse_terms.back().emulations.push_back({arithmetic.name, std::move(results.lse)});
    }
  }

  const Sample lse_sample =
      Eigen::Map<const Sample>(sample.rows().data(), std::ssize(sample.rows()), 1);
  Sample out_sample(lse_sample.rows(), attention.dim);
  for (Index channel = 0; channel < attention.dim; ++channel) {
    out_sample.col(channel) = lse_sample * attention.dim + channel;
  }
  const Signature signature = attention.signature(c.path);
  Expectations expectations = {
      expect(signature.output("out"), reference["out"], attention.dim, out_sample, out_terms)};
  if (attention.lse) {
    expectations.push_back(
        expect(signature.output("lse"), reference["lse"], 1, lse_sample, lse_terms));
    expectations.back().either_infinity = true;
  }
  return expectations;
}

}  // namespace opdiff
