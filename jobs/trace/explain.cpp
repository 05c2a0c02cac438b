#include <opdiff/core/lists.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/trace/comparison.h>
#include <opdiff/jobs/trace/margins.h>

#include <fmt/format.h>

namespace opdiff::trace {
namespace {

/// A diagnosis judges a call many times over.
constexpr std::size_t most_explained = 8;

Account by_test(const Observation& at) {
  const Standing& standing = at.standing;
  if (standing.test == Test::integers) {
    return {Kind::unexplained, fmt::format("differs in {} of its {} integers",
                                           at.distance.differing, element_count(at.entry().shape))};
  }
  if (standing.test == Test::non_finite) {
    return {
        Kind::non_finite,
        fmt::format("is not finite where the reference is, or the reverse, in {} from row {} on",
                    counted(at.distance.non_finite, "element"), standing.row)};
  }
  // Neighbouring rows, so that a shift shows.
  const Site& site = at.site;
  const Index all = ceil_div(element_count(at.entry().shape), site.width);
  const Index count = std::min(all, margins::sample_rows);
  const Index first = std::clamp<Index>(site.worst_row - (count / 2), 0, all - count);
  const auto rows_of = [&](const View& view) {
    return reshaped(Elements(view).read(first * site.width, count * site.width),
                    {count, site.width});
  };
  if (auto found = pattern_of(rows_of(site.pair->reference), rows_of(site.pair->target),
                              std::max(standing.inherited, at.noise.value_or(0))))
    return *found;
  std::string where =
      fmt::format("is off by {:.2g} in a typical row, where rounding explains {:.2g}",
                  at.distance.typical, standing.ceiling);
  if (standing.test == Test::row || standing.test == Test::quartile) {
    where = fmt::format("is off by up to {:.2g} in some rows, above all in row {}", at.worst,
                        standing.row);
  } else if (standing.test == Test::channel) {
    where = fmt::format("is off by {:.2g} in channel {}", at.distance.channel,
                        at.distance.worst_channel);
  } else if (standing.test == Test::gain) {
    where = fmt::format("is {:.2g}% too {} on the whole", 100 * std::abs(at.distance.gain),
                        at.distance.gain > 0 ? "large" : "small");
  }
  return {Kind::unexplained, where + (at.is_pooled ? ", and likewise in most steps" : "")};
}

void ask_operator(const Comparison& all, Divergence& divergence) {
  const Observation& at = *divergence.at;
  const std::optional<Sample> sample = sample_of(at.site, Side::target, all.precisions.target);
  if (!sample) return;
  divergence.added = added_by(*sample, at.own.options);
  const Report report = diagnose_call(*sample, at.own.options);
  const Section& section = report.sections[0];
  divergence.case_text = section.results[0].text;
  if (!at.own.account && !section.causes.empty()) {
    const Finding& finding = section.causes[0].finding;
    divergence.account = {finding.kind, fmt::format("is a wrong {} of its own inputs: {}",
                                                    section.op, finding.message)};
  }
  if (divergence.account.kind == Kind::unexplained) {
    const double noise =
        std::max(margins::unseen_formats * floor_of(all.precisions.working()), 1e-3);
    divergence.account = rotary_slip(*sample, at.own.options, noise).value_or(divergence.account);
  }
  if (all.request.folder.empty() || !all.divergences.empty()) return;
  export_given(parse_case(divergence.case_text), sample->inputs, sample->result,
               fmt::format("{} in step {}", at.entry().label, at.step), all.request.folder);
  divergence.replay = all.request.replay;
}

}  // namespace

void explain(Comparison& all) {
  std::set<std::string_view> named;
  for (const Observation& at : all.observations) {
    if (!at.diverges() || all.divergences.size() == most_explained) continue;
    // Past the first, a large error may be the first one amplified, unless the step itself is
    // wrong.
    const bool is_own = at.own.guilt == Guilt::guilty && at.distance.non_finite == 0;
    if ((!all.divergences.empty() && !is_own) || !named.insert(at.entry().name).second) continue;
    Divergence divergence{&at, at.own.account ? *at.own.account : by_test(at), at.own.added};
    if (at.own.fails_verify) ask_operator(all, divergence);
    all.divergences.push_back(std::move(divergence));
  }
}

}  // namespace opdiff::trace
