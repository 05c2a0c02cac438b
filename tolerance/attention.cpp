#include <opdiff/tolerance/attention.h>

#include <opdiff/ops/attention_storage.h>
#include <opdiff/reference/attention.h>
#include <opdiff/tolerance/attention_emulation.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/rows.h>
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
  Roots narrow;        ///< the same, given that small probabilities are subnormal once rounded
  Column score_root;   ///< sqrt(sum (scale q k)^2) for a key drawn by its probability
  Column top;          ///< 1 + |top score|
  Column sink_shares;  ///< the sink's probability
  Column wide_steps;   ///< what a softcap and ALiBi add to the size of fp32 steps
  Column keys;         ///< how many are visible
  Tensors reference;

  [[nodiscard]] Matrix out(const Rows& rows) const {
    return rows.of(as_matrix(reference["out"])).abs();
  }
  [[nodiscard]] Column lse(const Rows& rows) const {
    const Eigen::Map<const Column> all(reference["lse"].as<const double>(), keys.size());
    return finite_part(rows.of(all)).abs();
  }
  /// Of a score's own errors.
  [[nodiscard]] Column score(const Rows& rows) const { return rows.of(top) + rows.of(score_root); }
  /// Of errors in the sum over keys.
  [[nodiscard]] Matrix sums(const Rows& rows) const { return rows.of(plain.out) + out(rows); }
  /// An error e in the score of key j moves the output by e p_j (v_j - out). One that all keys
  /// share cancels, but against a sink.
  [[nodiscard]] Matrix per_score(const Rows& rows) const {
    return rows.of(plain.out) + out(rows).colwise() * (rows.of(plain.lse) + rows.of(sink_shares));
  }
};

bool rounds_probabilities(const Path& path) { return path.admits(Shortcut::intermediates); }

/// Probabilities in an 8-bit format are rounded before they are normalised: after it, too few
/// would survive.
bool may_normalise_first(const Path& path) { return !path.is_fp8(); }

/// A subnormal probability errs as a larger normal one would. Those that round to 0 all err the
/// same way, so their loss adds up in full. Beside a sink, all of a row can be subnormal and alike.
void measure_subnormals(const Path& path, bool has_sink, const AttentionTile& tile,
                        const Matrix& v_squared, Roots& roots) {
  const Format& format = format_of(path.operand);
  const double rounding = rounding_floor(format.epsilon());
  const MatrixView& p = tile.probabilities;
  Column normal = Column::Constant(p.rows(), format.smallest_normal());
  if (!may_normalise_first(path)) normal *= tile.top_probabilities;

  Matrix effective(p.rows(), p.cols());
  Matrix lost(p.rows(), p.cols());
  const double plateau = format.epsilon() / std::sqrt(12) / rounding;
  for (Index i = 0; i < p.rows(); ++i) {
    const auto amplified = p.row(i) / rounding;
    effective.row(i) = p.row(i).max(amplified.min(plateau * normal[i])).square();
    lost.row(i) = (p.row(i) <= normal[i] * format.epsilon() / 2).select(amplified, 0);
    if (has_sink)
      lost.row(i) =
          (p.row(i) < normal[i]).select(amplified.min(plateau * normal[i]), 0).max(lost.row(i));
  }
  roots.out.middleRows(tile.first_row, p.rows()) =
      (multiply(effective, v_squared) + multiply(lost, tile.v).square()).sqrt();
  roots.lse.segment(tile.first_row, p.rows()) =
      (effective.rowwise().sum() + lost.rowwise().sum().square()).sqrt();
}

void measure_tile(const AttentionCall& call, const Path& path, const AttentionTile& tile,
                  Sizes& sizes) {
  const Attention& attention = call.attention;
  const Index queries = tile.q.rows();
  const auto rows = [&](Column& column) { return column.segment(tile.first_row, queries); };
  const Matrix p_squared = tile.probabilities.square();
  const Matrix v_squared = tile.v.square();
  sizes.plain.out.middleRows(tile.first_row, queries) = multiply(p_squared, v_squared).sqrt();
  rows(sizes.plain.lse) = p_squared.rowwise().sum().sqrt();
  if (sizes.narrow.out.size() > 0)
    measure_subnormals(path, attention.sinks, tile, v_squared, sizes.narrow);

  const Matrix k_squared = multiply(tile.probabilities, tile.k.square());
  for (Index i = 0; i < queries; ++i) {
    const Index keys = attention.visible_keys(tile.sequence, tile.first_query + i).size();
    if (keys == 0) continue;
    const Index row = tile.first_row + i;
    sizes.score_root[row] =
        call.score_scale() * std::sqrt((tile.q.row(i).square() * k_squared.row(i)).sum() /
                                       (attention.sinks ? tile.probabilities.row(i).sum() : 1));
    sizes.top[row] = 1 + std::abs(tile.top_scores[i]);
    if (attention.sinks)
      sizes.top[row] += std::log(tile.top_probabilities[i] / tile.probabilities.row(i).maxCoeff());
    sizes.keys[row] = static_cast<double>(keys);
    sizes.sink_shares[row] =
        tile.top_probabilities[i] * std::exp(call.sinks[tile.head] - tile.top_scores[i]);
    // A tanh made of exponentials errs as 1 does, and a bias may count keys from the first.
    sizes.wide_steps[row] =
        attention.softcap.value_or(0) +
        std::abs(call.slopes[tile.head]) * static_cast<double>(tile.sequence.kv_len);
  }
}

/// One source of error, for both outputs.
struct Source {
  std::string name;
  Term::Width width;
  double floor;
  Scale out_scale;
  Scale lse_scale;
  std::vector<AttentionArithmetic> emulations;
};

Source fp32_arithmetic(const Path& path, const Sizes& sizes) {
  const auto steps = [&](const Rows& rows) -> Column {
    return sizes.score(rows) + rows.of(sizes.wide_steps) +
           rows.of(sizes.keys).sqrt() * margins::per_root_term;
  };
  Source source{
      "fp32 arithmetic", Term::Width::fp32, margins::wide_floor,
      [=, &sizes](const Rows& rows) -> Matrix { return sizes.sums(rows).colwise() * steps(rows); },
      [=, &sizes](const Rows& rows) -> Matrix { return steps(rows) + sizes.lse(rows); }};
  std::vector<Summation> summations = wide_sums(path);
  // PyTorch's memory-efficient kernel computes fp32 attention this way, from the A100 on.
  if (path.operand == DType::fp32) summations.push_back(three_tf32_sum());
  for (const Summation& sum : summations) {
    source.emulations.push_back(
        {.name = sum.name, .scores_sum = sum, .values_sum = sum, .steps = DType::fp32});
  }
  return source;
}

// Equal probabilities round alike, which moves a result as a whole: the second square in each
// scale.
Source rounded_probabilities(const Path& path, const Sizes& sizes) {
  const Format& operand = format_of(path.operand);
  const Format& result = format_of(path.result);
  const Roots& roots = sizes.narrow.out.size() > 0 ? sizes.narrow : sizes.plain;
  const double least = 2 * result.smallest_normal() * result.epsilon() / operand.epsilon();
  Source source{"rounded probabilities", Term::Width::narrow, rounding_floor(operand.epsilon()),
                [&, least](const Rows& rows) {
                  return at_least(least,
                                  (rows.of(roots.out).square() + sizes.out(rows).square()).sqrt());
                },
                [&](const Rows& rows) -> Matrix {
                  return (rows.of(roots.lse).square() + rows.of(sizes.keys).min(1)).sqrt();
                }};

  std::vector<Conversion> roundings = operand_roundings(path);
  if (roundings.empty()) roundings = {{path.operand}};
  for (const Conversion& rounding : roundings) {
    const std::string name = "probabilities in " + name_of(rounding);
    // A cheap exp will do for probabilities that are rounded anyway: PyTorch's gives 1 - 5.3e-5 at
    // 0. Equal ones then round back to 1, while their sum keeps the error.
    source.emulations.push_back({.name = name, .exp_error = -0x1p-14, .probabilities = rounding});
    if (rounding.rounding == Rounding::ties_away) continue;
    source.emulations.push_back({.name = name + ", summed after rounding, split-KV",
                                 .probabilities = rounding,
                                 .moment = Moment::summed_rounded,
                                 .splits = 2,
                                 .partial_outputs = path.result});
    if (may_normalise_first(path)) {
      source.emulations.push_back(
          {.name = "normalised " + name, .probabilities = rounding, .moment = Moment::normalised});
    }
  }
  return source;
}

/// Narrow errors in the scores, in proportion to `size`.
Source score_errors(std::string name, double floor, const Sizes& sizes,
                    const std::function<Column(const Rows&)>& size) {
  return {std::move(name), Term::Width::narrow, floor,
          [=, &sizes](const Rows& rows) -> Matrix {
            return sizes.per_score(rows).colwise() * size(rows);
          },
          size};
}

Source narrow_value_sums(const Path& path, const Sizes& sizes, const NarrowSums& accumulators) {
  // A running sum is rounded once for every key, until it is moved to fp32.
  const double longest =
      path.admits(Shortcut::narrow_accumulator) ? largest_size : promotion_interval;
  Source source{"narrow sums of values", Term::Width::narrow,
                rounding_floor(accumulators.epsilon) / 2,
                [=, &sizes, least = 2 * accumulators.smallest_normal](const Rows& rows) -> Matrix {
                  return at_least(least, sizes.sums(rows)).colwise() *
                         rows.of(sizes.keys).min(longest).sqrt();
                },
                [](const Rows& rows) -> Matrix { return Column::Zero(rows.count); }};
  for (const Summation& sum : accumulators.sums)
    source.emulations.push_back({.name = sum.name, .values_sum = sum});
  return source;
}

std::vector<Source> list_sources(const Attention& attention, const Path& path, const Sizes& sizes) {
  const auto whole_score = [&](const Rows& rows) { return sizes.score(rows); };
  std::vector<Source> sources = {fp32_arithmetic(path, sizes)};
  if (rounds_probabilities(path)) sources.push_back(rounded_probabilities(path, sizes));

  if (const std::vector<Conversion> roundings = operand_roundings(path); !roundings.empty()) {
    const auto size = [&, biased = path.admits(Shortcut::truncated_operands)](const Rows& rows) {
      return biased ? sizes.score(rows) : Column(rows.of(sizes.score_root));
    };
    sources.push_back(score_errors(
        "rounded q and k", rounding_floor(format_of(path.operand).epsilon(), 2), sizes, size));
    for (const Conversion& rounding : roundings) {
      sources.back().emulations.push_back({.name = name_of(rounding), .q_and_k = rounding});
    }
  }
  if (path.admits(Shortcut::eager_steps)) {
    sources.push_back(score_errors(
        "16-bit scores", rounding_floor(format_of(path.result).epsilon(), 2), sizes, whole_score));
    sources.back().lse_scale = [&](const Rows& rows) -> Matrix {
      return sizes.score(rows) + sizes.lse(rows);
    };
    sources.back().emulations = {
        {.name = "scores rounded twice", .steps = path.result},
        {.name = "q scaled first", .scaled_q = path.result, .steps = path.result}};
  }
  if (attention.softcap && path.admits(Shortcut::approximate_functions)) {
    sources.push_back(score_errors("approximate tanh", rounding_floor(margins::approximate, 2),
                                   sizes, whole_score));
    sources.back().emulations = {
        {.name = "tanh cut to 11 bits", .tanh = {DType::tf32, Rounding::toward_zero}}};
  }
  if (attention.scaling != Scaling::none &&
      path.admits(path.is_fp8() ? Shortcut::eager_steps : Shortcut::intermediates)) {
    sources.push_back(score_errors("dequantised inputs",
                                   rounding_floor(format_of(path.result).epsilon(), 2), sizes,
                                   whole_score));
    sources.back().out_scale = [&,
                                of_scores = sources.back().out_scale](const Rows& rows) -> Matrix {
      return of_scores(rows) + sizes.sums(rows);
    };
    sources.back().emulations = {{.name = "scaled, then rounded", .dequantised = path.result}};
  }
  if (const NarrowSums accumulators = narrow_sums(path); !accumulators.sums.empty()) {
    const double terms = std::min(accumulators.rounded_terms, static_cast<double>(attention.dim));
    sources.push_back(score_errors(
        "narrow sums of scores", rounding_floor(accumulators.epsilon, terms), sizes, whole_score));
    for (const Summation& sum : accumulators.sums)
      sources.back().emulations.push_back({.name = sum.name, .scores_sum = sum});
    sources.push_back(narrow_value_sums(path, sizes, accumulators));
  }
  return sources;
}

/// A packed result has its tokens outermost.
void store_by_token(const Attention& attention, Expectation& out) {
  for (Tensor* tensor : {&out.reference, &out.allowance})
    *tensor = copy_of(stored_view(attention, *tensor));
  const std::vector<RowGain> by_head = out.rows;
  for (Index row = 0; row < std::ssize(by_head); ++row)
    out.rows[row] = by_head[(row % attention.heads * attention.q_len) + (row / attention.heads)];
}

}  // namespace

Expectations attention_expectations(const Case& c, const Tensors& inputs) {
  const auto attention = read<Attention>(c);
  const AttentionCall call(attention, inputs);
  const Index width = attention.value_dim();
  const Column zeros = Column::Zero(element_count(call.row_shape()));
  Sizes sizes{{Matrix::Zero(zeros.size(), width), zeros}, {}, zeros, zeros, zeros, zeros, zeros};
  const bool short_range = format_of(c.path.operand).exponent_bits < 8;
  if (rounds_probabilities(c.path) && short_range) sizes.narrow = sizes.plain;
  sizes.reference =
      attend(call, [&](const AttentionTile& tile) { measure_tile(call, c.path, tile, sizes); });

  const AttentionSample sample(call);
  std::vector<Term> out_terms;
  std::vector<Term> lse_terms;
  for (const Source& source : list_sources(attention, c.path, sizes)) {
    const auto in_base = [scale = source.lse_scale, factor = attention.lse_factor()](
                             const Rows& rows) -> Matrix { return factor * scale(rows); };
    // Where a sink is the top score, no probability is an exact 1, and equal ones round alike.
    const bool is_shared = attention.sinks && source.width == Term::Width::narrow;
    out_terms.push_back({source.name, source.width, source.out_scale, source.floor, {}, is_shared});
    lse_terms.push_back({source.name, source.width, in_base, source.floor});
    for (const AttentionArithmetic& arithmetic : source.emulations) {
      AttentionSample::Results results = sample.emulate(arithmetic);
      out_terms.back().emulations.push_back({arithmetic.name, std::move(results.out)});
      lse_terms.back().emulations.push_back({arithmetic.name, std::move(results.lse)});
    }
  }

  const Sample lse_sample =
      Eigen::Map<const Sample>(sample.rows().data(), std::ssize(sample.rows()), 1);
  Sample out_sample(lse_sample.rows(), width);
  for (Index channel = 0; channel < width; ++channel)
    out_sample.col(channel) = lse_sample * width + channel;
  const Signature signature = attention.signature(c.path);
  Expectations expectations = {
      expect(signature.output("out"), sizes.reference["out"], width, out_sample, out_terms)};
  if (attention.varlen) store_by_token(attention, expectations[0]);
  if (attention.lse) {
    expectations.push_back(expect(signature.output("lse"),
                                  as_stored(attention, sizes.reference)["lse"], 1, lse_sample,
                                  lse_terms));
    expectations.back().either_infinity = true;
  }
  return expectations;
}

}  // namespace opdiff
