// What must agree to a rounding in every element: sums, copies, weights and tables.
#include <opdiff/core/values.h>
#include <opdiff/jobs/trace/band.h>
#include <opdiff/jobs/trace/calls.h>
#include <opdiff/jobs/trace/margins.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace opdiff::trace {
namespace {

/// The most that an element of that size may be off by.
class Allowance {
 public:
  explicit Allowance(DType precision)
      : share_(margins::exact * rounding_of(precision)),
        least_(format_of(precision).smallest_normal()) {}

  [[nodiscard]] bool admits(double expected, double observed, double size) const {
    return !std::isfinite(expected) ||
           std::abs(observed - expected) <= share_ * std::max(size, least_);
  }

 private:
  double share_;
  double least_;
};

struct Sum {
  Tensor expected;
  Tensor observed;
  bool holds = true;
};

Sum sum_on(const Site& site, Side side, DType precision) {
  const Tensor observed = Elements(site.pair->on(side)).rows(site.rows, site.width);
  std::vector<double> total(observed.size());
  std::vector<double> sizes(observed.size());
  precision = narrower(precision, observed.dtype);
  for (const std::string& name : site.pair->terms) {
    const Tensor term = Elements(site.step->find(name)->on(side)).rows(site.rows, site.width);
    precision = narrower(precision, term.dtype);
    const std::vector<double> values = read_values(term);
    for (std::size_t i = 0; i < values.size(); ++i) {
      total[i] += values[i];
      sizes[i] += std::abs(values[i]);
    }
  }
  Sum sum{make_tensor(DType::fp64, observed.shape, total), observed};
  const Allowance allowance(precision);
  const std::vector<double> values = read_values(observed);
  for (std::size_t i = 0; i < values.size() && sum.holds; ++i)
    sum.holds = allowance.admits(total[i], values[i], sizes[i]);
  return sum;
}

/// `slack` is empty, or has a value for each row.
bool agrees(const Elements& reference, const Elements& other, const std::vector<double>& slack,
            DType precision) {
  // Engines build their frequencies by different formulas, each good to a few roundings.
  const double roundings = floor_of(precision) / rounding_of(precision) / margins::narrow_floor;
  const Allowance allowance(precision);
  const Index width = ceil_div(reference.size(), std::max<Index>(std::ssize(slack), 1));
  return all_pairs(reference, other, [&](Index i, double ours, double theirs) {
    return allowance.admits(ours, theirs,
                            slack.empty() ? std::abs(ours) : roundings * slack[i / width]);
  });
}

/// The kept columns of a square weight cross the rows of the same numbers.
bool is_transposed(const Pair& pair, const RecordedCall& call, Index width, double noise) {
  const Shape& shape = pair.entry->shape;
  if (shape.size() != 2 || shape[0] != width) return false;
  const std::vector<Index> rows = call.columns.empty() ? evenly_spaced(width, width) : call.columns;
  if (std::ssize(rows) != shape[1]) return false;
  return measure(Elements(pair.reference).rows(rows, shape[1]).swap_axes(0, 1),
                 Elements(pair.target).rows(rows, shape[1]), shape[1])
             .worst() < noise;
}

}  // namespace

OwnVerdict judge_sum(const Site& site, const Precisions& precisions) {
  for (const std::string& name : site.pair->terms) {
    const Pair* term = site.step->find(name);
    if (term == nullptr || !term->target || is_integer(term->target.dtype()))
      return {.reason = "the target lacks its terms"};
  }
  const Sum own = sum_on(site, Side::target, precisions.working());
  if (own.holds) return {Guilt::cleared};
  if (!sum_on(site, Side::reference, precisions.reference).holds)
    return {.reason = "the reference is not that sum either"};
  const double added = measure(own.expected, own.observed, site.width).typical;
  if (added > 0 && added <= precisions.noise) return {Guilt::cleared};
  Account account = pattern_of(own.expected, own.observed, floor_of(precisions.working()))
                        .value_or(Account{.message = "is something else"});
  account.message = fmt::format("should be {}, as in the reference, and {}",
                                fmt::join(site.pair->terms, " + "), account.message);
  return {Guilt::guilty, account, added};
}

std::optional<Account> compare_constant(const Site& site, const Setting& constant,
                                        DType precision) {
  constexpr Index most_described = 1 << 20;
  const RecordedCall& call = *site.pair->entry->call;
  const Pair& pair = *site.step->find(constant.value);
  if (is_integer(pair.reference.dtype())) return {};
  precision = narrower(narrower(precision, pair.reference.dtype()), pair.target.dtype());
  const Pair* slack = site.step->find(call.slack);
  const Elements ours(pair.reference);
  const Elements theirs(pair.target);
  const std::vector<double> slacks =
      slack == nullptr ? std::vector<double>() : read_values(Elements(slack->reference).whole());
  if (agrees(ours, theirs, slacks, precision)) return {};

  const Index width = pair.entry->shape.empty() ? 1 : pair.entry->shape.back();
  const Distance distance = measure(ours, theirs, width, 0);
  // As when both are quantised.
  if (pair.noise && distance.worst() <=
                        margins::over_noise * measure(ours, Elements(pair.noise), width, 0).worst())
    return {};
  const Index rows = std::clamp<Index>(most_described / width, 1, ours.size() / width);
  const double noise = floor_of(precision) * (slacks.empty() ? 1 : std::ranges::max(slacks));
  std::optional<Account> account =
      pattern_of(reshaped(ours.read(0, rows * width), {rows, width}),
                 reshaped(theirs.read(0, rows * width), {rows, width}), noise);
  if (is_transposed(pair, call, site.width, margins::exact * noise))
    account = {Kind::layout, "is transposed"};
  if (!account)
    account = {.message =
                   fmt::format("differs from the reference's by up to {:.2g}", distance.worst())};
  const std::string role = constant.name == "b" ? "weight" : constant.name;
  account->message = fmt::format("is called with a {} that {}", role, account->message);
  return account;
}

}  // namespace opdiff::trace
