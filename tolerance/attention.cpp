#include <opdiff/tolerance/attention.h>

#include <opdiff/core/threads.h>
#include <opdiff/ops/attention_storage.h>
#include <opdiff/reference/attention.h>
#include <opdiff/tolerance/attention_emulation.h>
#include <opdiff/tolerance/attention_sizes.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/terms.h>

#include <array>
#include <cmath>
#include <span>

namespace opdiff {
namespace {

using Moment = AttentionArithmetic::Moment;

using SharedSizes = std::shared_ptr<const AttentionSizes>;

/// One source of error, for both outputs.
struct Source {
  std::string name;
  Term::Width width;
  double floor;
  Scale out_scale;
  Scale lse_scale;
  std::vector<AttentionArithmetic> emulations;
};

Source fp32_arithmetic(const Path& path, const SharedSizes& sizes) {
  const auto steps = [=](const Rows& rows) -> Column {
    return sizes->score(rows) + rows.of(sizes->wide_steps) +
           rows.of(sizes->keys).sqrt() * margins::per_root_term;
  };
  Source source{"fp32 arithmetic", Term::Width::fp32, margins::wide_floor,
                [=](const Rows& rows) -> Matrix {
                  return evaluated(sizes->sums(rows).colwise() * steps(rows));
                },
                [=](const Rows& rows) -> Matrix { return steps(rows) + sizes->lse(rows); }};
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
Source rounded_probabilities(const Path& path, const SharedSizes& sizes) {
  const Format& operand = format_of(path.operand);
  const Format& result = format_of(path.result);
  const std::optional<AttentionRoots>& narrow = sizes->narrow;
  const AttentionRoots* sums = narrow ? &*narrow : &sizes->plain;
  const double least = 2 * result.smallest_normal() * result.epsilon() / operand.epsilon();
  Source source{"rounded probabilities", Term::Width::narrow, rounding_floor(operand.epsilon()),
                [=](const Rows& rows) {
                  return at_least(least,
                                  roots(sums->out(rows).square() + sizes->out(rows).square()));
                },
                [=](const Rows& rows) -> Matrix {
                  return (rows.of(sums->lse).square() + rows.of(sizes->keys).min(1)).sqrt();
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
Source score_errors(std::string name, double floor, const SharedSizes& sizes,
                    const std::function<Column(const Rows&)>& size) {
  return {std::move(name), Term::Width::narrow, floor,
          [=](const Rows& rows) -> Matrix { return sizes->per_score(rows).colwise() * size(rows); },
          size};
}

Source narrow_value_sums(const Path& path, const SharedSizes& sizes,
                         const NarrowSums& accumulators) {
  // A running sum is rounded once for every key, until it is moved to fp32.
  const double longest =
      path.admits(Shortcut::narrow_accumulator) ? largest_size : promotion_interval;
  Source source{"narrow sums of values", Term::Width::narrow,
                rounding_floor(accumulators.epsilon) / 2,
                [=, least = 2 * accumulators.smallest_normal](const Rows& rows) -> Matrix {
                  return at_least(least, sizes->sums(rows)).colwise() *
                         rows.of(sizes->keys).min(longest).sqrt();
                },
                [](const Rows& rows) -> Matrix { return Column::Zero(rows.count); }};
  for (const Summation& sum : accumulators.sums)
    source.emulations.push_back({.name = sum.name, .values_sum = sum});
  return source;
}

std::vector<Source> list_sources(const Attention& attention, const Path& path,
                                 const SharedSizes& sizes) {
  const auto whole_score = [=](const Rows& rows) { return sizes->score(rows); };
  std::vector<Source> sources = {fp32_arithmetic(path, sizes)};
  if (rounds_probabilities(path)) sources.push_back(rounded_probabilities(path, sizes));

  if (const std::vector<Conversion> roundings = operand_roundings(path); !roundings.empty()) {
    const auto size = [=, biased = path.admits(Shortcut::truncated_operands)](const Rows& rows) {
      return biased ? sizes->score(rows) : Column(rows.of(sizes->score_root));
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
    sources.back().lse_scale = [=](const Rows& rows) -> Matrix {
      return sizes->score(rows) + sizes->lse(rows);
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
    sources.back().out_scale = [sizes,
                                of_scores = sources.back().out_scale](const Rows& rows) -> Matrix {
      return of_scores(rows) + sizes->sums(rows);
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
  const ExpectedRows& by_head = out.whole();
  ExpectedRows stored{copy_of(stored_view(attention, by_head.reference)),
                      copy_of(stored_view(attention, by_head.allowance)), by_head.gains};
  for (Index row = 0; row < std::ssize(stored.gains); ++row)
    stored.gains[row] =
        by_head.gains[(row % attention.heads * attention.q_len) + (row / attention.heads)];
  out.shape = stored.reference.shape;
  out.hold(std::move(stored));
}

/// `sample` may be null if no source has an emulation.
Expectations expect_both(const AttentionCall& call, const Path& path, const SharedSizes& sizes,
                         const std::vector<Source>& sources, const AttentionSample* sample) {
  const Attention& attention = call.attention;
  std::vector<Term> out_terms;
  std::vector<Term> lse_terms;
  std::vector<std::array<std::size_t, 2>> places;
  for (const Source& source : sources) {
    const auto in_base = [scale = source.lse_scale, factor = attention.lse_factor()](
                             const Rows& rows) -> Matrix { return factor * scale(rows); };
    // Where a sink is the top score, no probability is an exact 1, and equal ones round alike.
    const bool is_shared = attention.sinks && source.width == Term::Width::narrow;
    const std::vector<Emulation> blank(source.emulations.size());
    for (std::size_t e = 0; e < blank.size(); ++e) places.push_back({out_terms.size(), e});
    out_terms.push_back(
        {source.name, source.width, source.out_scale, source.floor, blank, is_shared});
    lse_terms.push_back({source.name, source.width, in_base, source.floor, blank});
  }
  // A small case would spend longer on waking a thread.
  parallel_ranges(std::ssize(places), attention.kv_len < 512 ? 64 : 1,
                  [&](Index first, Index count) {
                    for (const auto [s, e] : std::span(places).subspan(first, count)) {
                      const AttentionArithmetic& arithmetic = sources[s].emulations[e];
                      AttentionSample::Results results = sample->emulate(arithmetic);
                      out_terms[s].emulations[e] = {arithmetic.name, std::move(results.out)};
                      lse_terms[s].emulations[e] = {arithmetic.name, std::move(results.lse)};
                    }
                  });

  const Index width = attention.value_dim();
  Sample lse_sample(0, 1);
  if (sample != nullptr)
    lse_sample = Eigen::Map<const Sample>(sample->rows().data(), std::ssize(sample->rows()), 1);
  Sample out_sample(lse_sample.rows(), width);
  for (Index i = 0; i < out_sample.size(); ++i)
    out_sample(i) = (lse_sample(i / width) * width) + (i % width);
  const Signature signature = attention.signature(path);
  TensorSpec dense = signature.output("out");
  dense.shape = sizes->reference["out"].shape;
  Expectations expectations = {expect_lazily(dense, rows_in(sizes->reference["out"], width), width,
                                             out_sample, std::move(out_terms))};
  if (attention.varlen) store_by_token(attention, expectations[0]);
  if (attention.lse) {
    expectations.push_back(expect(signature.output("lse"),
                                  lse_as_stored(attention, sizes->reference["lse"]), 1, lse_sample,
                                  std::move(lse_terms)));
    expectations.back().either_infinity = true;
  }
  return expectations;
}

}  // namespace

Expectations attention_expectations(const Case& c, const Tensors& inputs) {
  const AttentionCall call(read<Attention>(c), inputs);
  const SharedSizes sizes = measure_sizes(call, c.path);
  const AttentionSample sample(call);
  return expect_both(call, c.path, sizes, list_sources(call.attention, c.path, sizes), &sample);
}

// Only the rounded probabilities count, and those at their floor. That takes one product for the
// scale, and no emulation.
Expectations attention_screen(const Case& c, const Tensors& inputs) {
  const auto attention = read<Attention>(c);
  if (!is_plain_16_bit(c.path) || attention.scaling != Scaling::none) return {};
  const AttentionCall call(attention, inputs);
  const SharedSizes sizes = measure_roots_in_fp32(call);
  if (!sizes) return {};
  Source source = rounded_probabilities(c.path, sizes);
  source.emulations.clear();
  return expect_both(call, c.path, sizes, {source}, nullptr);
}

}  // namespace opdiff
