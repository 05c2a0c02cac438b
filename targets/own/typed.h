// Calls a user's function with typed views of a call's tensors.
#pragma once

#include <opdiff/core/view.h>
#include <opdiff/targets/own/call.h>

#include <tuple>

namespace opdiff {

/// Hands out a call's tensors in order. Throws `RunStopped` if a parameter cannot be filled.
class Parameters {
 public:
  /// `stream` is for a parameter that is a pointer, as `cudaStream_t` is.
  Parameters(const Call& call, void* stream) : call_(call), stream_(stream) {}

  template <class Parameter>
  decltype(auto) next() {
    if constexpr (std::is_same_v<Parameter, Call>) {
      return (call_);
    } else if constexpr (std::is_pointer_v<Parameter>) {
      return static_cast<Parameter>(stream_);
    } else {
      return next_view(static_cast<Parameter*>(nullptr));
    }
  }

 private:
  /// A view of const elements is the next input, and any other the next output.
  template <class T>
  View<T> next_view(View<T>* /*type*/) {
    try {
      const NamedTensor& next = std::is_const_v<T> ? next_of(call_.inputs, inputs_, "input")
                                                   : next_of(call_.outputs, outputs_, "output");
      return view_of<T>(next.name, next.tensor);
    } catch (const UsageError& misuse) {
      throw RunStopped(misuse);
    }
  }

  static const NamedTensor& next_of(const Tensors& tensors, std::size_t& taken, const char* side) {
    if (taken < tensors.size()) return *(tensors.begin() + static_cast<Index>(taken++));
    std::string names;
    for (const NamedTensor& tensor : tensors) names += (names.empty() ? "" : ", ") + tensor.name;
    throw UsageError(std::string("the function takes more ") + side + "s than the case has (" +
                     names + "); an input is a View<const T>, and an output a View<T>");
  }

  const Call& call_;
  void* stream_;
  std::size_t inputs_ = 0;
  std::size_t outputs_ = 0;
};

/// The function takes any of: views, `const Call&`, and a stream. It returns nothing or an
/// `Outcome`.
template <class Result, class... Each>
Outcome call_typed(const std::function<Result(Each...)>& function, const Call& call,
                   void* stream = nullptr) {
  static_assert(std::is_void_v<Result> || std::is_convertible_v<Result, Outcome>,
                "a kernel's function returns nothing, or an opdiff::Outcome");
  Parameters parameters(call, stream);
  // Braces keep the order of evaluation.
  const std::tuple<decltype(parameters.next<std::decay_t<Each>>())...> values{
      parameters.next<std::decay_t<Each>>()...};
  if constexpr (std::is_void_v<Result>) {
    std::apply(function, values);
    return {};
  } else {
    return std::apply(function, values);
  }
}

}  // namespace opdiff
