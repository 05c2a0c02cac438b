#include "calls.h"

#include <opdiff/core/view.h>
#include <opdiff/identity/identity.h>
#include <opdiff/targets/wall_clock.h>

namespace opdiff::python {
namespace {

struct Crashed {
  std::string message;
  bool spoilt;
};

/// None stands for results that are in the outputs already, and a number is the seconds of timed
/// calls.
using Answer = std::variant<std::monostate, double, Results, Unsupported, Crashed>;

std::shared_ptr<nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire lock;
            delete held;
          }};
}

/// Needs the interpreter's lock.
template <class... Each>
Answer ask(const nb::object& function, const Each&... arguments) {
  try {
    auto answer = nb::cast<Answer>(function(nb::cast(arguments, nb::rv_policy::copy)...));
    if (const auto* crash = std::get_if<Crashed>(&answer)) {
      using enum KernelFault::Process;
      throw KernelFault({Kind::crash, crash->message}, crash->spoilt ? spoilt : sound);
    }
    return answer;
  } catch (const nb::python_error& error) {
    if (error.matches(nb::module_::import_("opdiff._core").attr("UsageError")))
      throw RunStopped(UsageError(nb::str(error.value()).c_str()));
    throw RunStopped(error);
  }
}

NamedBuffers buffers_of(const Tensors& tensors) {
  NamedBuffers buffers;
  for (const auto& [name, tensor] : tensors) buffers.emplace_back(name, Buffer{tensor});
  return buffers;
}

nb::dict dictionary_of(const Arguments& arguments, bool sizes) {
  nb::dict values;
  for (const Argument& argument : arguments.all) {
    if (argument.is_size != sizes) continue;
    values[argument.name.c_str()] = std::visit(
        []<class Type>(const Type& held) {
          if constexpr (std::is_same_v<Type, DType>) {
            return nb::cast(name_of(held));
          } else {
            return nb::cast(held);
          }
        },
        argument.value);
  }
  return values;
}

/// All of the storage, as integers as wide as an element: every framework takes those, and can view
/// them as any format.
nb::ndarray<nb::array_api> memory_of(const Buffer& buffer) {
  const auto& storage = buffer.tensor.storage;
  const std::size_t width = size_of(buffer.tensor.dtype);
  const nb::capsule owner(new std::shared_ptr(storage), [](void* held) noexcept {
    delete static_cast<std::shared_ptr<Storage>*>(held);
  });
  const nb::dlpack::dtype bits{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Int),
                               static_cast<std::uint8_t>(8 * width), 1};
  return {storage->data(), {storage->size() / width}, owner, {}, bits};
}

Buffer wrap(const nb::ndarray<nb::ro, nb::device::cpu>& bits, std::string_view dtype) {
  if (bits.itemsize() != size_of(find_dtype(dtype)))
    throw UsageError("the bits are not as wide as the dtype");
  return {
      tensor_at(find_dtype(dtype), bits.data(), {bits.shape_ptr(), bits.shape_ptr() + bits.ndim()},
                {bits.stride_ptr(), bits.stride_ptr() + bits.ndim()}),
      bits};
}

}  // namespace

std::vector<Returned> returned(const Results& results) {
  std::vector<Returned> all;
  for (const auto& result : results) {
    const auto* buffer = std::get_if<Buffer>(&result);
    all.push_back(buffer != nullptr ? Returned{buffer->tensor}
                                    : Returned{{}, std::get<std::string>(result)});
  }
  return all;
}

Tensors tensors_of(const NamedBuffers& buffers) {
  Tensors tensors;
  for (const auto& [name, buffer] : buffers) tensors.assign(name, buffer.tensor);
  return tensors;
}

std::function<Outcome(const Call&)> as_kernel(nb::object function) {
  return [held = shared(std::move(function))](const Call& call) -> Outcome {
    const nb::gil_scoped_acquire lock;
    const Answer answer = ask(*held, call);
    if (const auto* declined = std::get_if<Unsupported>(&answer)) return *declined;
    if (const auto* results = std::get_if<Results>(&answer)) deliver(call, returned(*results));
    return {};
  };
}

decltype(OwnKernel::timer) as_timer(nb::object caller) {
  return [held = shared(std::move(caller))](const Call& call) -> Timer {
    const bool on_host = call.device.empty() || call.device == "cpu";
    BufferRotation rotation(call.inputs, call.outputs,
                            on_host ? past_host_caches() : past_device_caches);
    NamedBuffers originals;
    for (const std::string& name : rotation.overwritten())
      originals.emplace_back(name, Buffer{rotation.inputs(rotation.original())[name]});
    const nb::gil_scoped_acquire lock;
    return [=, repeat = shared(held->attr("repeater")())](Index count, Cache cache) mutable {
      std::vector<Call> calls;
      for (const Index copy : rotation.next(count, cache)) {
        calls.push_back(call);
        calls.back().inputs = rotation.inputs(copy);
        calls.back().outputs = rotation.outputs(copy);
      }
      const nb::gil_scoped_acquire again;
      const Answer answer = ask(*repeat, calls, originals);
      if (const auto* declined = std::get_if<Unsupported>(&answer))
        throw UsageError("it declines to be timed: " + declined->reason);
      return std::get<double>(answer);
    };
  };
}

TensorFunction as_tensor_function(nb::object function) {
  return
      [held = shared(std::move(function))](const Tensors& inputs) -> TensorFunction::result_type {
        const nb::gil_scoped_acquire lock;
        const Answer answer = ask(*held, buffers_of(inputs));
        if (const auto* declined = std::get_if<Unsupported>(&answer)) return *declined;
        std::vector<Returned> results = returned(std::get<Results>(answer));
        for (Returned& result : results) {
          if (result.tensor) result.tensor = copy_of(*result.tensor);
        }
        return results;
      };
}

std::function<bool(const Arguments&)> as_condition(nb::object function) {
  return [held = shared(std::move(function))](const Arguments& arguments) {
    const nb::gil_scoped_acquire lock;
    return nb::cast<bool>((*held)(dictionary_of(arguments, true), dictionary_of(arguments, false)));
  };
}

std::function<Snapshot()> as_inspector(nb::object function) {
  auto inspect = [held = shared(std::move(function))] {
    using Facts = std::vector<std::pair<std::string, std::string>>;
    const nb::gil_scoped_acquire lock;
    const nb::object found = (*held)();
    const auto own = nb::cast<std::string>(found[0]);
    Snapshot snapshot =
        with_sources(snapshot_of_process(own), nb::cast<std::vector<std::string>>(found[1]));
    for (const auto& [name, value] : nb::cast<Facts>(found[2]))
      snapshot.facts.push_back({name, value});
    return snapshot;
  };
  inspect();
  return inspect;
}

void heed_signals() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw RunStopped(nb::python_error());
}

void bind_calls(nb::module_& module) {
  nb::class_<Buffer>(module, "Buffer")
      .def_prop_ro("dtype", [](const Buffer& self) { return name_of(self.tensor.dtype); })
      .def_prop_ro("shape", [](const Buffer& self) { return self.tensor.shape; })
      .def_prop_ro("strides", [](const Buffer& self) { return self.tensor.strides; })
      .def_prop_ro("offset",
                   [](const Buffer& self) {
                     return (self.tensor.data - self.tensor.storage->data()) /
                            size_of(self.tensor.dtype);
                   })
      .def_prop_ro("address",
                   [](const Buffer& self) {
                     return reinterpret_cast<std::uintptr_t>(self.tensor.storage->data());
                   })
      .def_prop_ro("extents",
                   [](const Buffer& self) {
                     const std::size_t width = size_of(self.tensor.dtype);
                     std::vector<std::pair<std::size_t, std::size_t>> all;
                     for (const auto& [offset, size] : self.tensor.storage->extents())
                       all.emplace_back(offset / width, (offset + size) / width);
                     return all;
                   })
      .def("memory", memory_of);
  module.def("wrap", wrap, nb::arg("bits").noconvert(), nb::arg("dtype"));
  nb::class_<Call>(module, "Call")
      .def_prop_ro("sizes", [](const Call& self) { return dictionary_of(self, true); })
      .def_prop_ro("options", [](const Call& self) { return dictionary_of(self, false); })
      .def_prop_ro("inputs", [](const Call& self) { return buffers_of(self.inputs); })
      .def_prop_ro("outputs", [](const Call& self) { return buffers_of(self.outputs); })
      .def_ro("optional_inputs", &Call::optional_inputs)
      .def_ro("in_place", &Call::in_place)
      .def_ro("framework", &Call::framework)
      .def_ro("device", &Call::device);
  nb::class_<WallClock>(module, "WallClock")
      .def(nb::init<>())
      .def("start", &WallClock::start)
      .def("stop", &WallClock::stop)
      .def("take", &WallClock::take);
  nb::class_<Unsupported>(module, "Declined").def(nb::init<std::string>());
  nb::class_<Crashed>(module, "Crashed").def(nb::init<std::string, bool>());
}

}  // namespace opdiff::python
