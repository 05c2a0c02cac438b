#include <opdiff/jobs/trace/measure.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/jobs/trace/margins.h>

#include <Eigen/Core>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace opdiff::trace {
namespace {

using Row = Eigen::ArrayXf;

constexpr float none = std::numeric_limits<float>::quiet_NaN();
/// Masks hold the lowest value of their format, which stands for infinity.
constexpr double vast = 1e30;

/// Writes `count` elements, from the `first`.
struct Source {
  DType dtype;
  std::function<void(std::byte*, Index first, Index count)> read;
};

/// What the rows of one piece of a tensor add up to.
struct Sums {
  Row roots;  ///< of each channel's errors
  Distance counts;
  double squared_runs = 0;
};

float usual_size(const Eigen::Ref<const Row>& values) {
  const auto sizes = values.abs();
  // Zeros are left out, as after a ReLU. A comparison would not be vectorised.
  const float present = std::max(1.0F, (sizes * 0x1p120F).min(1.0F).sum());
  float mean = sizes.sum() / present;
  for (int round = 0; round < 2; ++round) mean = sizes.min(margins::outlier * mean).sum() / present;
  return mean;
}

/// Some rows, few enough to stay in the cache.
class Block {
 public:
  Block(Index width, Index most_rows)
      : width_(width),
        codes_(2 * width * most_rows),
        exact_(width, 2),
        values_(width, most_rows),
        errors_(width, most_rows),
        before_(Row::Zero(width)) {}

  void load(const Source& reference, const Source& other, Index first, Index rows,
            Distance& counts) {
    rows_ = rows;
    auto* ours = reinterpret_cast<std::byte*>(codes_.data());
    auto* theirs = reinterpret_cast<std::byte*>(codes_.data() + (codes_.size() / 2));
    reference.read(ours, first * width_, rows * width_);
    other.read(theirs, first * width_, rows * width_);
    for (Index row = 0; row < rows; ++row) {
      decode(reference.dtype, ours + (row * width_ * size_of(reference.dtype)), &exact_(0, 0),
             width_);
      decode(other.dtype, theirs + (row * width_ * size_of(other.dtype)), &exact_(0, 1), width_);
      if (!((exact_.col(0).abs() + exact_.col(1).abs()).sum() < vast))
        set_aside(first + row, counts);
      for (Index i = 0; i < width_; ++i) {
        values_(i, row) = static_cast<float>(exact_(i, 0));
        errors_(i, row) = static_cast<float>(exact_(i, 1) - exact_(i, 0));
      }
    }
  }

  void measure(float least, Sums& sums, float* errors, float* gains) {
    Row sizes(rows_);
    Row channels = Row::Zero(width_);
    float live = 0;
    for (Index row = 0; row < rows_; ++row) {
      sizes[row] = usual_size(values_.col(row));
      if (sizes[row] < std::numeric_limits<float>::min()) continue;
      channels += values_.col(row).abs() * (1 / sizes[row]);
      ++live;
    }
    channels = (channels / std::max(live, 1.0F)).max(1.0F);
    Row weights(width_);
    for (Index row = 0; row < rows_; ++row) {
      auto value = values_.col(row);
      auto error = errors_.col(row);
      float size = sizes[row];
      if (size == 0 && error.abs().maxCoeff() == 0) continue;
      if (size == 0) size = live > 0 ? sizes.sum() / live : usual_size(error);
      weights = value.abs().max(channels * std::max(size, least)).inverse();
      value *= weights;
      error *= weights;
      const float energy = value.square().sum();
      errors[row] = std::min(std::sqrt(error.square().mean()), static_cast<float>(vast));
      if (energy > 0) gains[row] = (error * value).sum() / energy;
      sums.roots += error.abs().sqrt();
      const bool repeats =
          (value - before_).square().sum() < margins::repeat * margins::repeat * energy;
      run_ = repeats ? run_ + 1 : 1;
      sums.squared_runs += (2 * run_) - 1;
      before_ = value;
    }
  }

 private:
  /// Counts the elements that are not finite, and zeroes them.
  void set_aside(Index row, Distance& counts) {
    for (Index i = 0; i < width_; ++i) {
      const double ours = exact_(i, 0);
      const double theirs = exact_(i, 1);
      if (std::abs(ours) < vast && std::abs(theirs) < vast) continue;
      const double lowest_fp16 = -65504;
      const bool agree = (ours >= vast && theirs >= vast) || std::isnan(ours) ||
                         (ours <= lowest_fp16 && theirs <= lowest_fp16 && ours <= -vast);
      counts.reference_nans += std::isnan(ours) ? 1 : 0;
      counts.reference_infinities += std::isinf(ours) ? 1 : 0;
      if (!agree && counts.non_finite++ == 0) counts.first_non_finite_row = row;
      exact_.row(i) = 0;
    }
  }

  Index width_;
  Index rows_ = 0;
  Eigen::ArrayXd codes_;
  Eigen::ArrayXXd exact_;
  Eigen::ArrayXXf values_;
  Eigen::ArrayXXf errors_;
  Row before_;
  double run_ = 0;  ///< of rows that repeat it
};

Distance measure_sources(const Source& reference, const Source& other, Index size, Index width,
                         double least) {
  constexpr Index most_pieces = 16;
  const Index rows = ceil_div(size, width);
  // A channel's size needs a few rows to be seen in.
  const Index most =
      std::clamp<Index>((1 << 20) / width, 1, std::max<Index>(32, (1 << 14) / width));
  const Index block_rows = ceil_div(rows, ceil_div(rows, most));
  const Index piece = ceil_div(ceil_div(rows, block_rows), most_pieces) * block_rows;
  Distance distance{.rows = std::vector(rows, none)};
  std::vector<float> gains(rows, none);
  std::vector<Sums> pieces(ceil_div(rows, piece), {Row::Zero(width)});
  parallel_ranges(rows, piece, [&](Index start, Index count) {
    Sums& sums = pieces[start / piece];
    Block block(width, block_rows);
    for (Index first = start; first < start + count; first += block_rows) {
      block.load(reference, other, first, std::min(block_rows, start + count - first), sums.counts);
      block.measure(std::max(static_cast<float>(least), 0x1p-100F), sums, &distance.rows[first],
                    &gains[first]);
    }
  });
  Row roots = Row::Zero(width);
  double squared_runs = 0;
  for (const auto& [own, counts, runs] : pieces) {
    roots += own;
    if (distance.non_finite == 0) distance.first_non_finite_row = counts.first_non_finite_row;
    distance.non_finite += counts.non_finite;
    distance.reference_nans += counts.reference_nans;
    distance.reference_infinities += counts.reference_infinities;
    squared_runs += runs;
  }
  const auto live = std::ranges::count_if(distance.rows, [](float row) { return row >= 0; });
  distance.channel =
      std::pow(roots.maxCoeff(&distance.worst_channel) / std::max<double>(live, 1), 2);
  distance.distinct_rows = std::pow(live, 2) / std::max(squared_runs, 1.0);
  distance.typical = quantile(distance.rows, 0.5);
  distance.gain = quantile(gains, 0.5);
  distance.shared_gain = std::max({quantile(gains, 0.25), -quantile(gains, 0.75), 0.0});
  return distance;
}

Distance count_differing(const Elements& reference, const Elements& other) {
  Distance distance;
  all_pairs(reference, other, [&](Index, double ours, double theirs) {
    distance.differing += ours != theirs ? 1 : 0;
    return true;
  });
  return distance;
}

}  // namespace

double Distance::worst() const { return quantile(rows, 1); }

Index row_width(const Shape& shape) {
  constexpr Index shortest = 16;
  constexpr Index longest = 1 << 19;
  constexpr Index of_flat = 4096;
  Index width = 1;
  for (auto size = shape.rbegin(); size != shape.rend() && width < shortest; ++size) width *= *size;
  const bool is_flat = width > (shape.size() == 1 ? 4 * of_flat : longest);
  return is_flat ? of_flat : width;
}

Distance measure(const Elements& reference, const Elements& other, Index width, double least) {
  if (is_integer(reference.dtype())) return count_differing(reference, other);
  const auto source = [](const Elements& elements) {
    return Source{elements.dtype(), std::bind_front(&Elements::read_into, &elements)};
  };
  return measure_sources(source(reference), source(other), reference.size(), width, least);
}

Distance measure(const Tensor& reference, const Tensor& other, Index width, double least) {
  const auto source = [](const Tensor& tensor) {
    return Source{tensor.dtype,
                  [all = contiguous(tensor)](std::byte* to, Index first, Index count) {
                    const std::size_t bytes = size_of(all.dtype);
                    std::memcpy(to, all.data + (first * bytes), count * bytes);
                  }};
  };
  return measure_sources(source(reference), source(other), reference.size(), width, least);
}

double quantile(std::vector<float> values, double share) {
  std::erase_if(values, [](float value) { return std::isnan(value); });
  if (values.empty()) return 0;
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<Index>(place);
  std::ranges::nth_element(values, below);
  if (place == std::floor(place)) return *below;
  return std::lerp(*below, *std::min_element(below + 1, values.end()),
                   static_cast<float>(place - std::floor(place)));
}

}  // namespace opdiff::trace
