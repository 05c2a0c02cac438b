#include <opdiff/jobs/regression/decide.h>

#include <opdiff/jobs/regression/timing.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace opdiff::regression {
namespace {

/// Whether so few rounds on one side of a value rule it out as the median. The ratio of the two
/// likelihoods, of a coin of any bias and of a fair one, passes 1 / risk with at most that chance
/// over any number of tosses (Ville's inequality).
bool is_too_lopsided(Index few, Index rounds, double risk) {
  const auto log_factorial = [](Index n) { return std::lgamma(static_cast<double>(n + 1)); };
  return (static_cast<double>(rounds) * std::numbers::ln2) + log_factorial(few) +
             log_factorial(rounds - few) - log_factorial(rounds + 1) >=
         -std::log(risk);
}

/// The chance that |t| is below sqrt(freedom) tan(angle), by its finite series.
double student_share(Index freedom, double angle) {
  const double cosine = std::cos(angle);
  double term = freedom % 2 == 0 ? 1 : cosine;
  double sum = 0;
  for (Index power = freedom % 2; power <= freedom - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  sum *= std::sin(angle);
  return freedom % 2 == 0 ? sum : (angle + sum) * 2 / std::numbers::pi;
}

/// Two busy moments are not alike just because their gauges are: a kernel may have had every core
/// at one and not at the other. One busy core doubles the gauge that uses them all.
bool is_busy(const Summary& moment) { return moment.disturbance > 1.4; }

/// The factor by which load may have stretched these times. Load comes and goes, so steady
/// repetitions on a machine with idle cores rule out much of it.
double credible_stretch(const Summary& moment) {
  return std::max(std::exp(50 * moment.spread), 1 + moment.load);
}

/// A machine on which enough repetitions agree closely is a steady one.
double drift_between(const Summary& before, const Summary& after) {
  if (std::min(before.freedom, after.freedom) < 4) return widest_drift;
  return std::clamp(5 * std::max(before.spread, after.spread), 0.03, widest_drift);
}

/// `sampled` allows for chance alone. `ratio` is wider where the machine may have drifted, and a
/// gain by the factor `drift` is then put down to the machine.
Comparison decide(const Ratio& sampled, const Ratio& ratio, double drift, const Rules& rules) {
  const double most = 1 + rules.margin;
  if (ratio.low > most) return {Speed::slower, ratio};
  if (ratio.high < 1 && sampled.value < 1 / most) return {Speed::faster, ratio};
  if (sampled.high <= most && sampled.low * drift >= 1 / most) return {Speed::same, ratio};
  if (sampled.high <= most && ratio.high < 1) return {Speed::faster, ratio};
  const bool is_near = ratio.high < most * most && ratio.low > 1;
  return {Speed::ambiguous, ratio,
          is_near ? "the change is too near the margin" : "the times vary too much"};
}

}  // namespace

std::string_view name_of(Speed speed) {
  return std::array{"faster", "same", "slower", "ambiguous"}.at(static_cast<std::size_t>(speed));
}

Rules Rules::shared_by(std::size_t comparisons) const {
  Rules rules = *this;
  rules.risk /= static_cast<double>(std::max<std::size_t>(comparisons, 1));
  return rules;
}

Index least_rounds(const Rules& rules) {
  Index rounds = 1;
  while (!is_too_lopsided(0, rounds, rules.risk)) ++rounds;
  return rounds;
}

Comparison compare_rounds(std::span<const double> ratios, const Rules& rules) {
  std::vector<double> sorted(ratios.begin(), ratios.end());
  std::ranges::sort(sorted);
  const Index count = std::ssize(sorted);
  if (count < least_rounds(rules))
    return {Speed::ambiguous, {count > 0 ? median(sorted) : 1}, "there are too few rounds"};
  Index outside = 0;
  while (is_too_lopsided(outside + 1, count, rules.risk)) ++outside;
  const Ratio ratio{median(sorted), sorted[outside], sorted[count - 1 - outside]};
  return decide(ratio, ratio, 1, rules);
}

Summary summarise(std::span<const double> seconds) {
  std::vector<double> logs;
  for (const double each : seconds) logs.push_back(std::log(each));
  std::ranges::sort(logs);
  const Index count = std::ssize(logs);
  const Index cut = count / 5;
  const Index kept = count - (2 * cut);
  const double centre =
      std::reduce(logs.begin() + cut, logs.end() - cut) / static_cast<double>(kept);
  if (kept == 1) return {centre};
  std::fill_n(logs.begin(), cut, logs[cut]);
  std::fill_n(logs.rbegin(), cut, logs[count - 1 - cut]);
  const double mean = std::reduce(logs.begin(), logs.end()) / static_cast<double>(count);
  double squares = 0;
  for (const double each : logs) squares += (each - mean) * (each - mean);
  const double spread = std::sqrt(squares / static_cast<double>(kept - 1));
  return {
      centre,
      spread,
      spread / std::sqrt(kept),
      kept - 1,
      1,
      std::reduce(seconds.begin(), seconds.end()) / static_cast<double>(count) / std::exp(centre)};
}

Summary summarise(double mean, double deviation, Index repetitions) {
  const double spread = deviation / mean;
  return {std::log(mean), spread, spread / std::sqrt(repetitions), repetitions - 1};
}

double student_limit(Index freedom, double chance) {
  freedom = std::min<Index>(freedom, 1000);  // past which it hardly changes
  double low = 0;
  double high = std::numbers::pi / 2;
  for (int step = 0; step < 60; ++step) {
    const double middle = (low + high) / 2;
    (1 - student_share(freedom, middle) > chance ? low : high) = middle;
  }
  return std::sqrt(freedom) * std::tan(high);
}

Comparison compare_moments(const Summary& before, const Summary& after,
                           std::span<const Movement> gauges, const Rules& rules) {
  const double value = std::exp(after.centre - before.centre);
  if (before.freedom == 0 || after.freedom == 0) {
    return {Speed::ambiguous,
            {value},
            "one repetition shows nothing of the noise; use --benchmark_repetitions=10"};
  }
  const double error = std::hypot(before.error, after.error);
  double width = 1;
  if (error > 0) {
    const auto part = [&](const Summary& side) {
      return std::pow(side.error / error, 4) / static_cast<double>(side.freedom);
    };
    const auto freedom = static_cast<Index>(std::lround(1 / (part(before) + part(after))));
    width = std::exp(error * student_limit(freedom, rules.risk));
  }
  Movement slowest;
  Movement quickest;
  for (Movement gauge : gauges) {
    if (gauge.name == stretch_gauge)
      gauge.ratio = std::clamp(gauge.ratio, 1 / credible_stretch(before), credible_stretch(after));
    if (gauge.ratio > slowest.ratio) slowest = gauge;
    if (gauge.ratio < quickest.ratio) quickest = gauge;
  }
  // A machine whose repetitions differ drifts by as much. A kernel may feel a change of load more
  // keenly than a gauge does: twice as much, if it is small.
  const double allowed = rules.drift.value_or(drift_between(before, after));
  const double unseen = (1 + allowed) * std::exp(std::max(before.spread, after.spread));
  const auto drift = [&](double movement, const Summary& side) {
    const double factor = is_busy(side) ? std::max(movement, side.disturbance) : movement;
    return unseen * factor * std::min(factor, 1.5);
  };
  const Ratio sampled{value, value / width, value * width};
  const Ratio widened{value, sampled.low / drift(slowest.ratio, after),
                      sampled.high * drift(1 / quickest.ratio, before)};
  Comparison result = decide(sampled, widened, unseen, rules);
  // A machine that has become quicker can hide a kernel that has become slower.
  const bool may_hide = sampled.high / quickest.ratio > (1 + rules.margin) * (1 + allowed);
  if (result.speed == Speed::same && may_hide) result.speed = Speed::ambiguous;
  // Trimming is for interruptions, which do not add half to the whole time.
  if (result.speed != Speed::slower && after.tail > 1.5 * before.tail &&
      value * after.tail > 1.5 * before.tail && value < 1 + rules.margin)
    return {Speed::ambiguous, widened, "a few repetitions are far slower than the rest"};
  if (result.speed != Speed::ambiguous) return result;
  const Movement& most = slowest.ratio * quickest.ratio > 1 ? slowest : quickest;
  const bool has_moved = std::abs(std::log(most.ratio)) > std::log1p(allowed);
  if (has_moved && most.name == stretch_gauge) {
    result.doubt = fmt::format(
        "{} has moved, through the machine's load or the benchmark's own waiting or threads; "
        "interleave the two builds to tell",
        most.name);
  } else if (has_moved) {
    result.doubt = fmt::format("the machine's load has changed: {} by {:+.0f}%", most.name,
                               100 * (most.ratio - 1));
  } else if (is_busy(before) || is_busy(after)) {
    result.doubt = "the machine was busy; interleave the two builds to tell";
  } else if (width < 1 + rules.margin) {
    result.doubt = "the machine's drift could explain it; interleave the two builds to tell";
  } else {
    result.doubt = "the times vary too much";
  }
  return result;
}

}  // namespace opdiff::regression
