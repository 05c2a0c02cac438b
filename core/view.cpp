#include <opdiff/core/view.h>

#include <opdiff/core/errors.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <mutex>

namespace opdiff {

const float* decoding_table(DType dtype) {
  static std::mutex mutex;
  static std::map<DType, std::vector<float>> tables;
  const std::scoped_lock lock(mutex);
  std::vector<float>& table = tables[dtype];
  for (std::size_t code = table.size(); code < std::size_t{1} << (8 * size_of(dtype)); ++code) {
    double value = 0;
    decode(dtype, &code, &value, 1);
    table.push_back(static_cast<float>(value));
  }
  return table.data();
}

void require_viewable(std::string_view name, const Tensor& tensor, std::size_t size,
                      const DType* dtype) {
  if (dtype != nullptr ? *dtype != tensor.dtype : size != size_of(tensor.dtype)) {
    throw UsageError(fmt::format(
        "{} holds {}, and cannot be viewed as {}", name, name_of(tensor.dtype),
        dtype != nullptr ? std::string(name_of(*dtype)) : fmt::format("a type of {} bytes", size)));
  }
  if (tensor.rank() > View<void>::most_axes)
    throw UsageError(fmt::format("{} has more axes than a view's {}", name, View<void>::most_axes));
}

Tensor tensor_at(DType dtype, const void* data, const Shape& shape, const Shape& strides) {
  if (!strides.empty() && strides.size() != shape.size())
    throw UsageError(fmt::format("the strides {} do not go with the shape {}", strides, shape));
  return {static_cast<std::byte*>(const_cast<void*>(data)), dtype, shape,
          strides.empty() ? contiguous_strides(shape) : strides};
}

}  // namespace opdiff
