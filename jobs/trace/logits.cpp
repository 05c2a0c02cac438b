#include <opdiff/jobs/trace/logits.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>

#include <Eigen/Core>

#include <cmath>
#include <limits>

namespace opdiff::trace {
namespace {

using Row = Eigen::ArrayXd;

struct Position {
  bool is_padding = false;
  Index ours = 0;
  Index theirs = 0;
  double kl = 0;
};

Row row_of(const Elements& elements, Index row, Index width) {
  Row values(width);
  read_values(elements.read(row * width, width), values.data());
  return values;
}

Position compare(Row ours, Row theirs) {
  // A token that is ruled out has -inf, whose product with a probability of 0 must be 0.
  constexpr double lowest = -700;
  Position position;
  const double our_top = ours.maxCoeff(&position.ours);
  const double their_top = theirs.maxCoeff(&position.theirs);
  position.is_padding = our_top == 0 && ours.minCoeff() == 0;
  if (!std::isfinite(their_top) || theirs.hasNaN())
    return {false, position.ours, -1, std::numeric_limits<double>::infinity()};
  ours = (ours - our_top).max(lowest);
  theirs = (theirs - their_top).max(lowest);
  const Row weights = ours.exp();
  const double total = weights.sum();
  position.kl = std::max(
      0.0, ((weights * (ours - theirs)).sum() / total) + std::log(theirs.exp().sum() / total));
  return position;
}

double deviation(const Row& values) {
  const Row finite = values.isFinite().select(values, 0);
  return std::sqrt((finite - finite.mean()).square().mean());
}

}  // namespace

void Logits::add(const Pair& pair, Index step) {
  constexpr Index widest = 1 << 22;
  const Index width = pair.entry->shape.empty() ? 1 : pair.entry->shape.back();
  if (width < 2 || width > widest || is_integer(pair.reference.dtype())) return;
  name = pair.entry->label;
  const Elements reference(pair.reference);
  const Elements target(pair.target);
  std::vector<Position> all(reference.size() / width);
  parallel_for(std::ssize(all), [&](Index row) {
    all[row] = compare(row_of(reference, row, width), row_of(target, row, width));
  });
  for (Index row = 0; row < std::ssize(all); ++row) {
    const auto [is_padding, ours, theirs, kl] = all[row];
    if (is_padding) continue;
    ++positions;
    agreeing += ours == theirs ? 1 : 0;
    total_kl += kl;
    largest_kl = std::max(largest_kl, kl);
    if (ours == theirs || first) continue;
    const Row values = row_of(reference, row, width);
    const double gap = theirs < 0 ? kl : values[ours] - values[theirs];
    first = {step,
             row,
             ours,
             theirs,
             gap,
             std::abs(values[ours]),
             deviation(values),
             deviation(row_of(target, row, width) - values)};
    if (pair.noise) first->noise = deviation(row_of(Elements(pair.noise), row, width) - values);
  }
}

}  // namespace opdiff::trace
