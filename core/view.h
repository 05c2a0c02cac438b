// Tensors with a C++ element type, for users' kernels.
#pragma once

#include <opdiff/core/convert.h>
#include <opdiff/core/tensor.h>

#include <type_traits>

#ifdef __CUDACC__
#define OPDIFF_ON_HOST_AND_DEVICE __host__ __device__
#else
#define OPDIFF_ON_HOST_AND_DEVICE
#endif

namespace opdiff {

/// The value of each code of a format of 16 bits or fewer.
const float* decoding_table(DType dtype);

/// Storage that converts to and from float, for host code that has no such type of its own.
template <DType Type, class Bits>
struct Narrow {
  Bits bits = 0;

  Narrow() = default;
  Narrow(double value) { encode({Type}, &value, &bits, 1); }
  operator float() const {
    static const float* const table = decoding_table(Type);
    return table[bits];
  }
};
using bf16 = Narrow<DType::bf16, std::uint16_t>;
using fp16 = Narrow<DType::fp16, std::uint16_t>;
using e4m3fn = Narrow<DType::e4m3fn, std::uint8_t>;
using e5m2 = Narrow<DType::e5m2, std::uint8_t>;
using e8m0 = Narrow<DType::e8m0, std::uint8_t>;

/// The format of a C++ type. One that is not listed, such as uint16_t, stands for any format of its
/// size.
template <class T>
struct FormatOf {
  static constexpr bool known = false;
};
template <DType Type>
struct KnownFormat {
  static constexpr bool known = true;
  static constexpr DType dtype = Type;
};
// clang-format off
template <> struct FormatOf<double> : KnownFormat<DType::fp64> {};
template <> struct FormatOf<float> : KnownFormat<DType::fp32> {};
template <> struct FormatOf<std::int32_t> : KnownFormat<DType::int32> {};
template <> struct FormatOf<std::int64_t> : KnownFormat<DType::int64> {};
template <DType Type, class Bits> struct FormatOf<Narrow<Type, Bits>> : KnownFormat<Type> {};
// clang-format on

/// Plain data, so that it can be a CUDA kernel's argument. Strides are in elements.
template <class T>
struct View {
  static constexpr int most_axes = 6;

  T* data = nullptr;
  int rank = 0;
  Index shape[most_axes] = {};    // NOLINT(modernize-avoid-c-arrays)
  Index strides[most_axes] = {};  // NOLINT(modernize-avoid-c-arrays)

  /// Takes an index for each axis.
  template <class... Indices>
  OPDIFF_ON_HOST_AND_DEVICE std::add_lvalue_reference_t<T> operator()(Indices... indices) const {
    Index offset = 0;
    int axis = 0;
    ((offset += static_cast<Index>(indices) * strides[axis++]), ...);
    return data[offset];
  }
};

/// Throws `UsageError`, naming the tensor, unless its elements can be read as a type of that size
/// and, if `dtype` is not null, that format.
void require_viewable(std::string_view name, const Tensor& tensor, std::size_t size,
                      const DType* dtype);

/// With `T` void, any format will do.
template <class T>
View<T> view_of(std::string_view name, const Tensor& tensor) {
  using Element = std::remove_const_t<T>;
  if constexpr (std::is_void_v<Element>) {
    require_viewable(name, tensor, size_of(tensor.dtype), nullptr);
  } else if constexpr (FormatOf<Element>::known) {
    require_viewable(name, tensor, sizeof(Element), &FormatOf<Element>::dtype);
  } else {
    require_viewable(name, tensor, sizeof(Element), nullptr);
  }
  View<T> view;
  view.data = tensor.as<T>();
  for (; view.rank < static_cast<int>(tensor.rank()); ++view.rank) {
    view.shape[view.rank] = tensor.shape[view.rank];
    view.strides[view.rank] = tensor.strides[view.rank];
  }
  return view;
}

/// The caller's memory as a tensor; with no strides, a contiguous one.
Tensor tensor_at(DType dtype, const void* data, const Shape& shape, const Shape& strides = {});

template <class T>
Tensor tensor_at(const T* data, const Shape& shape, const Shape& strides = {}) {
  static_assert(FormatOf<T>::known, "name the format: tensor_at(DType::bf16, data, shape)");
  return tensor_at(FormatOf<T>::dtype, data, shape, strides);
}

}  // namespace opdiff
