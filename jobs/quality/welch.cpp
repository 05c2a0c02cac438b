#include <opdiff/jobs/quality/welch.h>

#include <unsupported/Eigen/SpecialFunctions>

#include <algorithm>
#include <cmath>

namespace opdiff::quality {
namespace {

/// The t that Student's distribution exceeds in size with the chance `risk`.
double t_quantile(double degrees, double risk) {
  double low = 0x1p-20;
  double high = 0x1p60;
  for (int step = 0; step < 56; ++step) {
    const double t = std::sqrt(low * high);
    const double beyond = Eigen::numext::betainc(degrees / 2, 0.5, degrees / (degrees + t * t));
    (beyond > risk ? low : high) = t;
  }
  return high;
}

}  // namespace

Sample sample_of(const std::vector<double>& values) {
  Sample sample;
  double squares = 0;
  for (const double value : values) {
    const double step = value - sample.mean;
    sample.mean += step / ++sample.count;
    squares += step * (value - sample.mean);
  }
  if (sample.count > 1) sample.deviation = std::sqrt(squares / (sample.count - 1));
  return sample;
}

double half_width(const Sample& a, const Sample& b, double risk) {
  const double of_a = a.deviation / std::sqrt(a.count);
  const double error = std::hypot(of_a, b.deviation / std::sqrt(b.count));
  if (error == 0) return 0;
  const double share = (of_a / error) * (of_a / error);
  const double degrees =
      1 / (share * share / (a.count - 1) + (1 - share) * (1 - share) / (b.count - 1));
  return t_quantile(degrees, risk) * error;
}

std::optional<int> repeats_for(Sample a, Sample b, double risk, double width) {
  for (int n = static_cast<int>(std::min(a.count, b.count)) + 1; n <= 1000; n += 1 + n / 10) {
    a.count = b.count = n;
    if (half_width(a, b, risk) < width) return n;
  }
  return {};
}

}  // namespace opdiff::quality
