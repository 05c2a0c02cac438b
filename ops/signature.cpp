#include <opdiff/ops/signature.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/limits.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff {

Shape TensorSpec::strides() const {
  if (!own_strides.empty()) return own_strides;
  Shape result(shape.size());
  Index stride = 1;
  for (std::size_t place = shape.size(); place-- > 0;) {
    const std::size_t axis = order.empty() ? place : order[place];
    result[axis] = stride;
    stride = stride * shape[axis] + padding;
  }
  return result;
}

TensorSpec tensor_spec(std::string name, DType dtype, Shape shape,
                       const std::vector<std::string>& sizes, Index padding) {
  return {std::move(name), dtype, std::move(shape), sizes, sizes, {}, padding};
}

TensorSpec auxiliary_spec(std::string name, DType dtype, Shape shape,
                          const std::vector<std::string>& sizes) {
  TensorSpec spec = tensor_spec(std::move(name), dtype, std::move(shape), sizes);
  spec.is_auxiliary = true;
  return spec;
}

const TensorSpec& Signature::input(std::string_view name) const {
  return choose_named("input", name, inputs);
}

const TensorSpec& Signature::output(std::string_view name) const {
  return choose_named("output", name, outputs);
}

// In doubles, which cannot overflow. Besides the kernel's own buffers for each repeat, an input is
// held twice in fp64, and an output about eight times: its reference, scales and allowance.
double Signature::memory_needed() const {
  const auto bytes = [](const TensorSpec& spec, double fp64_copies) {
    double elements = 1;
    double padded = 1;
    for (std::size_t place = spec.shape.size(); place-- > 0;) {
      const auto size =
          static_cast<double>(spec.shape[spec.order.empty() ? place : spec.order[place]]);
      elements *= size;
      padded = padded * size + static_cast<double>(spec.padding);
    }
    return (8 * fp64_copies * elements) + (4 * padded * static_cast<double>(size_of(spec.dtype)));
  };
  double total = 0;
  for (const TensorSpec& spec : inputs) total += bytes(spec, 2);
  for (const TensorSpec& spec : outputs) total += bytes(spec, 8);
  return total;
}

void Signature::require_memory() const {
  opdiff::require_memory(memory_needed(), [&] {
    std::string task = "judging";
    for (const TensorSpec& spec : inputs) task += fmt::format(" {}{}", spec.name, spec.shape);
    return task;
  });
}

}  // namespace opdiff
