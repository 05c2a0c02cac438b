#include <opdiff/jobs/trace/calls.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>
#include <opdiff/jobs/trace/band.h>
#include <opdiff/jobs/trace/margins.h>

#include <fmt/format.h>

#include <cmath>
#include <numeric>

namespace opdiff::trace {
namespace {

constexpr std::size_t most_readings = 64;

Statement stated(const Sample& sample, const Settings& options) {
  Statement statement = sample.statement;
  for (const auto& [name, value] : options) statement.set({name, {value}});
  return statement;
}

/// Each way of taking one value of every option.
std::vector<Settings> readings_of(const Sweep& options) {
  std::vector<Settings> all(1);
  for (const Range& range : options) {
    std::vector<Settings> longer;
    for (const Settings& start : all) {
      for (const std::string& value : range.values)
        longer.emplace_back(start).push_back({range.name, value});
    }
    if (longer.size() > most_readings) throw UsageError("its options have too many values");
    all = std::move(longer);
  }
  return all;
}

Distance distance_from_fp64(const Sample& sample, const Settings& options) {
  const Tensors exact = reference_of(find_operator(sample.statement.op), stated(sample, options),
                                     {.by_name = sample.inputs});
  return measure(exact.begin()->tensor, sample.result, sample.result.shape.back());
}

/// The most that one rounding can move a score of an attention.
double score_rounding(const Sample& sample, const Settings& options) {
  const Setting* scale = find_named(options, "scale");
  if (scale == nullptr || sample.inputs.find("q") == nullptr) return 0;
  double bound = std::strtod(scale->value.c_str(), nullptr);
  for (const char* name : {"q", "k"}) {
    const std::vector<double> values = read_values(sample.inputs[name]);
    const Index dim = sample.inputs[name].shape.back();
    double longest = 0;
    for (auto row = values.begin(); row != values.end(); row += dim)
      longest = std::max(longest, std::inner_product(row, row + dim, row, 0.0));
    bound *= std::sqrt(longest);
  }
  return bound * rounding_of(sample.result.dtype);
}

bool only_peak_fails(const CaseResult& result) {
  return result.measurements.size() == 1 &&
         !contains(result.findings, Kind::non_finite, &Finding::kind) &&
         std::ranges::all_of(result.measurements[0].statistics, [](const Statistic& statistic) {
           return statistic.share() <= 1 || statistic.name.starts_with("peak");
         });
}

bool passes(const Sample& sample, const Settings& options, double excused) {
  const CaseResult result = judge_given(find_operator(sample.statement.op), stated(sample, options),
                                        {.by_name = sample.inputs}, {{sample.result}});
  if (result.status != Status::failed) return true;
  if (only_peak_fails(result) && score_rounding(sample, options) > margins::coarse_scores)
    return true;
  if (sample.is_exact) return false;
  const Distance added = distance_from_fp64(sample, options);
  return added.non_finite == 0 && added.typical <= excused &&
         added.worst() <= margins::unseen_formats * excused;
}

/// The first option that the target states otherwise. A number is a fact, however small its effect
/// on these inputs. A mask is read from tensors, and only explains a failure.
std::optional<Account> other_option(const Pair& pair, DType precision, bool has_failed) {
  const RecordedCall& ours = *pair.entry->call;
  const RecordedCall* theirs = pair.target_entry->call.get();
  if (theirs == nullptr || theirs->op != ours.op) return {};
  const auto value_in = [](const RecordedCall& call, const char* name) {
    const Range* range = find_named(call.options, name);
    return range == nullptr ? "none" : range->values[0];
  };
  const auto account = [&](Kind kind, const char* name) {
    return Account{kind, fmt::format("is called with {0}={1}, and in the reference with {0}={2}",
                                     name, value_in(*theirs, name), value_in(ours, name))};
  };
  for (const auto& [name, kind] : {std::pair("scale", Kind::scale),
                                   {"eps", Kind::formula},
                                   {"softcap", Kind::formula},
                                   {"rotary_dim", Kind::pairing}}) {
    const double right = std::strtod(value_in(ours, name).c_str(), nullptr);
    const double given = std::strtod(value_in(*theirs, name).c_str(), nullptr);
    if (std::abs(given - right) >
        margins::exact * rounding_of(narrower(precision, DType::fp32)) * std::abs(right))
      return account(kind, name);
  }
  if (!has_failed) return {};
  if (find_named(theirs->options, "unknown") != nullptr)
    return Account{Kind::mask, "is called with another mask than in the reference"};
  for (const char* name : {"causal", "window"}) {
    if (value_in(ours, name) != value_in(*theirs, name)) return account(Kind::mask, name);
  }
  return {};
}

}  // namespace

double added_by(const Sample& sample, const Settings& options) {
  return distance_from_fp64(sample, options).typical;
}

Report diagnose_call(const Sample& sample, const Settings& options) {
  return verify(find_operator(sample.statement.op), stated(sample, options),
                {.by_name = sample.inputs}, {{sample.result}});
}

OwnVerdict judge_call(const Site& site, const Precisions& precisions) try {
  const RecordedCall& call = *site.pair->entry->call;
  if (const Range* unknown = find_named(call.options, "unknown"))
    return {.reason = "it has " + unknown->values[0]};
  const std::optional<Sample> own = sample_of(site, Side::target, precisions.target);
  if (!own) return {.reason = "the target lacks its inputs"};
  const auto excused = [](DType precision) {
    return margins::unseen_formats * floor_of(precision);
  };
  const double own_excuse = std::max(excused(precisions.working()), precisions.noise);
  const std::vector<Settings> readings = readings_of(call.options);
  const bool is_restated = other_option(*site.pair, precisions.working(), false).has_value();
  if (readings.size() == 1 && !is_restated && passes(*own, readings[0], own_excuse))
    return {Guilt::cleared};

  const std::optional<Sample> model = sample_of(site, Side::reference, precisions.reference);
  OwnVerdict verdict{.reason = "the reference is not that operator either"};
  for (const Settings& options : readings) {
    if (!model || !passes(*model, options, excused(precisions.reference))) continue;
    const bool is_sound = passes(*own, options, own_excuse);
    if (is_sound && !is_restated) return {Guilt::cleared};
    if (!is_sound && score_rounding(*own, options) > margins::lost_scores &&
        !other_option(*site.pair, precisions.working(), true))
      return {.guilt = Guilt::unstable, .reason = "its scores are too large for their format"};
    if (verdict.guilt != Guilt::unknown && !is_sound) continue;
    verdict = {.guilt = own->is_exact || is_restated ? Guilt::guilty : Guilt::suspected,
               .account = other_option(*site.pair, precisions.working(), !is_sound),
               .options = options,
               .fails_verify = !is_sound};
  }
  return verdict;
} catch (const UsageError& error) {
  return {.reason = error.what()};
}

}  // namespace opdiff::trace
