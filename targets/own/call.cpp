#include <opdiff/targets/own/call.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

namespace opdiff {
namespace {

bool same_bits(const Tensor& left, const Tensor& right) {
  return std::memcmp(contiguous(left).data, contiguous(right).data, left.bytes()) == 0;
}

}  // namespace

Tensor taken_as(DType dtype, Tensor tensor) {
  if (tensor.dtype == DType::uint8 && size_of(dtype) == 1) tensor.dtype = dtype;
  return tensor.dtype == DType::int64 && dtype == DType::int32 ? converted(tensor, dtype) : tensor;
}

std::optional<Finding> misfit(const std::string& name, const Returned& result, const Tensor& like) {
  const std::string expected =
      fmt::format("dtype {} and shape {}", name_of(like.dtype), like.shape);
  if (!result.tensor) {
    return Finding{
        Kind::layout,
        fmt::format("returns {} for {}; expected a tensor of {}", result.type, name, expected),
        name};
  }
  const Tensor& tensor = *result.tensor;
  if (tensor.shape != like.shape) {
    const bool reordered = std::ranges::is_permutation(tensor.shape, like.shape);
    return Finding{
        Kind::layout,
        fmt::format("returns {} with shape {}; expected {}{}", name, tensor.shape, like.shape,
                    reordered ? " (state its axes if they are in another order)" : ""),
        name};
  }
  if (taken_as(like.dtype, tensor).dtype != like.dtype) {
    return Finding{Kind::precision,
                   fmt::format("returns {} with dtype {}; expected {}", name, name_of(tensor.dtype),
                               name_of(like.dtype)),
                   name};
  }
  return {};
}

void deliver(const Call& call, const std::vector<Returned>& results) {
  std::vector<const NamedTensor*> wanted;
  std::vector<std::string> names;
  for (const NamedTensor& output : call.outputs) {
    // A function may hand back the inputs that it wrote into, or not.
    const bool is_input = contains(call.inputs, output.tensor.data,
                                   [](const NamedTensor& input) { return input.tensor.data; });
    if ((is_input || contains(call.in_place, output.name)) && results.size() != call.outputs.size())
      continue;
    wanted.push_back(&output);
    names.push_back(output.name);
  }
  if (wanted.empty() && (results.empty() || !call.in_place.empty())) return;
  if (results.size() != wanted.size()) {
    throw KernelFault(
        {Kind::layout,
         fmt::format("returns {}; expected {}: {}", counted(std::ssize(results), "result"),
                     wanted.empty() ? call.outputs.size() : wanted.size(),
                     fmt::join(names, ", "))});
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const auto& [name, output] = *wanted[i];
    if (contains(call.in_place, name)) {
      if (misfit(name, results[i], output) || same_bits(results[i].tensor.value_or(output), output))
        continue;
      throw KernelFault(
          {Kind::unwritten,
           fmt::format(
               "is stated to work in place, but what it returns for {} is not what it left there",
               name),
           name});
    }
    if (auto finding = misfit(name, results[i], output)) throw KernelFault(std::move(*finding));
    // A result may be another view of the output's own memory, so it is gathered first.
    if (const auto& tensor = results[i].tensor)
      copy_elements(contiguous(taken_as(output.dtype, *tensor)), output);
  }
}

}  // namespace opdiff
