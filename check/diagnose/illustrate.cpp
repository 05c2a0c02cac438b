#include <opdiff/check/diagnose/diagnose.h>

#include <opdiff/core/values.h>
#include <opdiff/tolerance/margins.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <tuple>

namespace opdiff {
namespace {

constexpr Index most_rows = 64;
constexpr Index most_columns = 128;

/// A tensor is drawn with its last axis across, and all others down.
Picture frame_of(std::string title, const TensorSpec& spec) {
  return {std::move(title), fmt::to_string(fmt::join(spec.axes.begin(), spec.axes.end() - 1, ", ")),
          spec.axes.back()};
}

/// How much of a picture an output would fill.
Index area_of(const Evidence& evidence) {
  const Index columns = evidence.outputs.begin()->tensor.shape.back();
  return std::min(columns, most_columns / 2) * std::min(evidence.size() / columns, most_rows);
}

void draw_errors(const Errors& errors, Illustration& drawn) {
  const Index columns = errors.spec.shape.back();
  const Index rows = std::ssize(errors.ratios) / columns;
  const Index height = std::min(rows, most_rows);
  Picture& map = drawn.errors =
      frame_of(fmt::format("{}, {} by {}", errors.spec.name, rows, columns), errors.spec);
  map.columns = std::min(columns, most_columns);
  map.cells.resize(height * map.columns);
  drawn.peak_limit = margins::peak;
  drawn.histogram.resize(24);
  for (Index i = 0; i < std::ssize(errors.ratios); ++i) {
    const double ratio = errors.ratios[i];
    float& cell = map.cells[(i / columns * height / rows * map.columns) +
                            (i % columns * map.columns / columns)];
    cell = std::max(cell, static_cast<float>(ratio));
    const double bin =
        std::clamp<double>(std::ceil(std::log2(ratio)) - Illustration::first_exponent + 1, 1,
                           static_cast<double>(drawn.histogram.size()) - 1);
    ++drawn.histogram[ratio == 0 ? 0 : static_cast<std::size_t>(bin)];
  }
}

/// A probe's output is a picture of the fact that it decodes, such as a mask or a pairing.
void draw_probe(const Operator& op, const Evidence& evidence, Illustration& drawn) {
  const Tensors reference = op.reference(evidence.c, evidence.inputs);
  const Probe& probe = *op.fixtures.probe_of(evidence.c);
  const std::optional<Mismatch> mismatch =
      probe.decode({evidence.c, evidence.inputs, reference, evidence.outputs});
  if (!mismatch) return;
  const TensorSpec spec = op.definition.signature(evidence.c).output(mismatch->tensor);
  const Index columns = spec.shape.back();
  const Index rows = element_count(spec.shape) / columns;
  const Index top = std::min(mismatch->elements[0] / columns / most_rows * most_rows,
                             std::max<Index>(0, rows - most_rows));
  const Index left = mismatch->elements[0] % columns / most_columns * most_columns;
  const auto window = [&](const char* title, const Tensor& tensor) {
    const std::vector<double> values = read_values(tensor);
    const bool is_named = !probe.depicts.empty() && spec.name == evidence.outputs.begin()->name;
    Picture picture =
        frame_of(fmt::format("{} {}", title, is_named ? probe.depicts : spec.name), spec);
    if (top > 0 || left > 0) picture.title += fmt::format(", from row {} and column {}", top, left);
    if (is_named) picture.columns_are = probe.columns_are;
    picture.columns = std::min(most_columns, columns - left);
    for (Index row = top; row < std::min(rows, top + most_rows); ++row)
      std::copy_n(&values[(row * columns) + left], picture.columns,
                  std::back_inserter(picture.cells));
    return picture;
  };
  drawn.probe_text = to_text(evidence.c);
  drawn.expected = window("Expected", reference[spec.name]);
  drawn.observed = window("Observed", evidence.outputs[spec.name]);
}

}  // namespace

Illustration illustrate(const Operator& op, const std::vector<Evidence>& evidence,
                        std::string_view cause) {
  const Evidence* family = nullptr;
  const Evidence* probe = nullptr;
  const auto merit = [](const Evidence* one) {
    return one == nullptr ? std::tuple(Index{0}, Index{0})
                          : std::tuple(area_of(*one), -one->size());
  };
  for (const Evidence& one : evidence) {
    if (!one.is_probe && merit(&one) > merit(family)) family = &one;
    if (one.is_probe && cause.find(" inputs=" + one.c.inputs) != std::string_view::npos &&
        merit(&one) > merit(probe))
      probe = &one;
  }
  Illustration drawn;
  if (family != nullptr) {
    drawn.case_text = to_text(family->c);
    draw_errors(Errors(op, *family), drawn);
  }
  if (probe != nullptr) draw_probe(op, *probe, drawn);
  return drawn;
}

}  // namespace opdiff
