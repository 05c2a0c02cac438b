#include <opdiff/jobs/signoff/accuracy.h>

#include <opdiff/core/values.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

namespace opdiff {
namespace {

/// With fewer, an rms varies by more than a tenth from one draw to the next.
constexpr Index enough_elements = 64;

Tensor dithered(const Random& random, const Tensor& tensor, DType dtype) {
  const Format& format = format_of(dtype);
  const std::vector<double> values = read_values(tensor);
  return generate_tensor(DType::fp64, tensor.shape, [&](Index first, Index count, double* moved) {
    random.fill_uniform(first, count, moved);
    for (Index i = 0; i < count; ++i) {
      const double value = values[first + i];
      const double size = std::abs(value);
      const double binade = std::max(std::ldexp(1.0, std::ilogb(size)), format.smallest_normal());
      const double above = binade * format.epsilon() / 2;
      const double below = size == binade && size > format.smallest_normal() ? above / 2 : above;
      const double step = (moved[i] * (above + below)) - below;
      moved[i] = std::isfinite(value) ? value + (value < 0 ? -step : step) : value;
    }
  });
}

}  // namespace

double Squares::relative() const { return difference == 0 ? 0 : std::sqrt(difference / norm); }

Squares& Squares::operator+=(const Squares& other) {
  return *this = {difference + other.difference, norm + other.norm, count + other.count};
}

Squares squares_between(const Tensor& one, const Tensor& another, const Tensor& reference) {
  const std::vector<double> left = read_values(one);
  const std::vector<double> right = read_values(another);
  const auto* exact = reference.as<const double>();
  Squares squares;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (!std::isfinite(exact[i])) continue;
    const bool same = left[i] == right[i] || (std::isnan(left[i]) && std::isnan(right[i]));
    const double step = same ? 0 : left[i] - right[i];
    squares += {std::isnan(step) ? std::numeric_limits<double>::infinity() : step * step,
                exact[i] * exact[i], 1};
  }
  return squares;
}

std::vector<Squares> squares_between(const Tensors& one, const Tensors& another,
                                     const Expectations& expectations) {
  std::vector<Squares> all;
  all.reserve(expectations.size());
  for (const Expectation& each : expectations)
    all.push_back(squares_between(one[each.name], another[each.name], each.whole().reference));
  return all;
}

Tensors references_of(const Expectations& expectations) {
  Tensors references;
  for (const Expectation& each : expectations) references.assign(each.name, each.whole().reference);
  return references;
}

Tensors unquantised(const Operator& op, const Case& c, const Tensors& inputs) {
  const Random random = random_of(c).stream("unquantised");
  Tensors result = inputs;
  for (const TensorSpec& spec : op.definition.signature(c).inputs) {
    const auto packed = std::ranges::find_if(
        spec.sizes, [](const std::string& size) { return size.starts_with("half_"); });
    if (spec.dtype == DType::uint8 && packed != spec.sizes.end()) {
      const Tensor codes = unpack_fp4(inputs[spec.name], packed - spec.sizes.begin());
      result.assign(spec.name, dithered(random.stream(spec.name), codes, DType::e2m1));
    } else if (!spec.is_auxiliary && !is_integer(spec.dtype)) {
      result.assign(spec.name, dithered(random.stream(spec.name), inputs[spec.name], spec.dtype));
    }
  }
  return result;
}

void ErrorTally::add(const std::string& case_text, const std::vector<Squares>& outputs) {
  cases_[case_text] = outputs;
}

std::vector<ErrorTally::Entry> ErrorTally::entries() const {
  std::vector<Entry> all;
  Squares small;
  for (const auto& [text, outputs] : cases_) {
    for (const Squares& squares : outputs) {
      if (squares.norm > 0 && squares.count >= enough_elements)
        all.push_back({squares.relative(), text});
    }
    if (outputs[0].count < enough_elements) small += outputs[0];
  }
  if (small.norm > 0) all.push_back({small.relative(), "the small cases together"});
  std::ranges::sort(all, {},
                    [](const Entry& entry) { return std::tie(entry.error, entry.case_text); });
  return all;
}

ErrorTally::Entry ErrorTally::largest() const {
  const std::vector<Entry> all = entries();
  return all.empty() ? Entry() : all.back();
}

double ErrorTally::median() const {
  const std::vector<Entry> all = entries();
  return all.empty() ? 0 : all[all.size() / 2].error;
}

std::string error_text(double error) {
  if (error == 0) return "0";
  return error < 1e-5 || error >= 9 ? fmt::format("{:.1e}", error)
                                    : fmt::format("{:.3g}%", 100 * error);
}

}  // namespace opdiff
