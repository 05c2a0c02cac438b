#include <opdiff/tolerance/scale_layout.h>

#include <opdiff/reference/scale_layout.h>

#include <fmt/format.h>

namespace opdiff {

Ruling rule_on_scale_layout(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const auto layout = read<ScaleLayout>(c);
  // Whether an output would be right, were its padding.
  const auto agrees_with = [&](Way way) {
    ScaleLayout lenient = layout;
    lenient.padding = Padding::any;
    Tensors own;
    Tensors other;
    own.assign("out", copy_of(outputs["out"]));
    other.assign("out", rearranged(layout, inputs["scales"], way));
    lenient.blank(inputs, own);
    lenient.blank(inputs, other);
    return differing_elements(own["out"], other["out"]).empty();
  };
  Ruling ruling;
  ruling.expected.assign("out", rearranged(layout, inputs["scales"], Way::as_stated));
  Mismatch mismatch{Kind::layout, "", "out",
                    differing_elements(outputs["out"], ruling.expected["out"])};
  if (mismatch.elements.empty()) return ruling;

  const std::string name = arguments_of(ScaleLayout(layout).fields()).text("layout");
  const std::string there = fmt::format("from K-major to {}", name);
  const std::string back = fmt::format("from {} to K-major", name);
  if (agrees_with(Way::as_stated)) {
    mismatch.message =
        "the scales are in place, and the padding is not 0; state padding=any if nothing reads it";
  } else if (agrees_with(Way::not_at_all)) {
    mismatch.message = "leaves the scales in the order in which they came";
  } else if (agrees_with(Way::backwards)) {
    mismatch.kind = Kind::direction;
    mismatch.message = fmt::format("converts in the wrong direction: {}, not {}",
                                   layout.inverse ? there : back, layout.inverse ? back : there);
  } else {
    mismatch.message =
        fmt::format("the result is not the conversion {}", layout.inverse ? back : there);
  }
  ruling.mismatch = std::move(mismatch);
  return ruling;
}

}  // namespace opdiff
