// Tensors and calls, between C++ and Python. opdiff/_core.pyi describes the Python side.
#pragma once

#include <opdiff/check/compare.h>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace opdiff::python {

namespace nb = nanobind;

struct Buffer {
  Tensor tensor;
  nb::ndarray<nb::ro, nb::device::cpu> source;  ///< keeps a caller's memory alive
};

/// A result that is no tensor comes as the name of its type.
using Results = std::vector<std::variant<Buffer, std::string>>;
std::vector<Returned> returned(const Results& results);

using NamedBuffers = std::vector<std::pair<std::string, Buffer>>;
Tensors tensors_of(const NamedBuffers& buffers);

/// These may be copied, called and dropped without the interpreter's lock. What the Python function
/// raises ends the run.
std::function<Outcome(const Call&)> as_kernel(nb::object function);
decltype(OwnKernel::timer) as_timer(nb::object caller);
TensorFunction as_tensor_function(nb::object function);
std::function<bool(const Arguments&)> as_condition(nb::object function);

/// Throws `RunStopped` after Ctrl-C.
void heed_signals();

/// It is asked once at the start, so that a source that is edited later shows as stale.
std::function<Snapshot()> as_inspector(nb::object function);

void bind_calls(nb::module_& module);

}  // namespace opdiff::python
