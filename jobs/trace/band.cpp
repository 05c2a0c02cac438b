#include <opdiff/jobs/trace/band.h>

#include <opdiff/jobs/trace/margins.h>
#include <opdiff/jobs/trace/names.h>
#include <opdiff/jobs/trace/source.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace opdiff::trace {
namespace {

bool is_wide(DType precision) { return rounding_of(precision) <= rounding_of(DType::fp32); }

double spare_of(DType precision) {
  if (is_wide(precision)) return margins::wide_spare;
  return rounding_of(precision) < rounding_of(DType::bf16) ? margins::fp16_spare : 1;
}

}  // namespace

double growth_limit(double distinct_rows) {
  const double rows = std::max(distinct_rows, 1.0);
  return margins::growth + ((margins::scatter + (margins::instability / rows)) / std::sqrt(rows));
}

double floor_of(DType precision) {
  return rounding_of(precision) *
         (is_wide(precision) ? margins::wide_floor : margins::narrow_floor);
}

void Band::Past::add(const Distance& distance) {
  typical = std::max(typical, distance.typical);
  channel = std::max(channel, distance.channel);
  std::vector<float>& own = rows[distance.rows.size()];
  own.resize(distance.rows.size());
  for (std::size_t i = 0; i < own.size(); ++i) own[i] = std::fmax(own[i], distance.rows[i]);
}

double Band::Past::of_row(std::size_t row, std::size_t count) const {
  const auto own = rows.find(count);
  return own == rows.end() ? typical : std::max<double>(typical, own->second[row]);
}

Band::Band(DType precision, DType noise_precision)
    : floor_(floor_of(precision)),
      tail_floor_(floor_ * (is_wide(precision) ? margins::wide_tail : 1)),
      spare_(spare_of(precision)),
      over_noise_(precision == noise_precision ? margins::over_noise : margins::over_perturbation),
      // A run in fp16 shows where bf16 is unstable, at an eighth of the size.
      noise_scale_(is_wide(noise_precision)
                       ? 1
                       : std::max(1.0, rounding_of(precision) / rounding_of(noise_precision))) {}

double Band::leeway(const std::string& name, Index width) {
  // Names may tell nothing, and a width that has come often is then no new kind.
  constexpr Index often = 8;
  const bool is_new = kinds_.insert(kind_of(name)).second && widths_[width] < often;
  ++widths_[width];
  const std::optional<Index> layer = layer_of(name);
  double unseen = layer && *layer > layer_ ? std::sqrt(*layer - layer_) : 1;
  if (end_of(name) > 0 && seen_ < often && layer_ < 1) unseen = margins::most_unseen;
  layer_ = layer.value_or(layer_);
  ++seen_;
  return (is_new ? margins::new_kind : 1) * std::min(unseen, margins::most_unseen);
}

Standing Band::next(const std::string& name, Index width, const Distance& error,
                    const Distance* noise) {
  const double room = leeway(name, width);
  if (noise != nullptr) noise_.add(*noise);
  // `past` is the target's, and the others are the noise run's.
  const auto expected = [&](double past, double noise_past, double here) {
    if (noise == nullptr) return room * std::max(past, floor_);
    const double most = over_noise_ * std::max(noise_scale_ * noise_past, floor_);
    return std::max(noise_scale_ * here, room * std::clamp(past, floor_, most));
  };
  const Distance silence;
  const Distance& sound = noise != nullptr ? *noise : silence;
  const double level = expected(own_.typical, noise_.typical, sound.typical);

  const std::size_t count = error.rows.size();
  std::vector<float> growths(count);
  Standing standing{.inherited = level / room, .distinct_rows = error.distinct_rows};
  double worst = 0;
  for (std::size_t row = 0; row < count; ++row) {
    const double past = own_.of_row(row, count);
    const double here = noise != nullptr ? std::fmax(sound.rows[row], sound.typical) : 0;
    const double usual = expected(past, noise_.of_row(row, count), here);
    growths[row] = static_cast<float>(error.rows[row] / usual);
    const double alone = error.rows[row] / std::max({usual, past, tail_floor_});
    if (!(alone > worst)) continue;
    worst = alone;
    standing.row = static_cast<Index>(row);
  }

  const double limit = growth_limit(error.distinct_rows);
  const auto heed = [&](Test test, double share) {
    if (share <= standing.share) return;
    standing.share = share;
    standing.test = test;
  };
  standing.median_share = quantile(growths, 0.5) / (spare_ * limit);
  heed(Test::typical, standing.median_share);
  heed(Test::quartile, quantile(growths, 0.75) / (spare_ * margins::quartile * limit));
  heed(Test::gain, error.shared_gain / (level * margins::gain * limit));
  standing.growth = standing.share * limit;
  standing.ceiling = level * spare_ * limit;
  heed(Test::row, worst / margins::row);
  const double of_channels =
      std::max({room * own_.channel, noise_scale_ * noise_.channel, 2 * level, 2 * tail_floor_});
  heed(Test::channel, error.channel / (of_channels * margins::channel * limit));
  // Only a noise run can excuse so much, and only the first such tensor tells anything.
  if (const double most = std::max(margins::unrelated, limit * noise_scale_ * sound.typical);
      error.distinct_rows >= margins::worst_rows && own_.typical <= most) {
    heed(Test::typical, error.typical / most);
    standing.ceiling = std::min(standing.ceiling, most);
  }
  if (error.non_finite > 0) {
    heed(Test::non_finite, std::numeric_limits<double>::infinity());
    standing.row = error.first_non_finite_row;
  }
  own_.add(error);
  return standing;
}

}  // namespace opdiff::trace
