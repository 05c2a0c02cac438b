// Kernels that test opdiff itself: faulty ones, and sound ones that no tolerance was built on.
#pragma once

#include <opdiff/core/values.h>
#include <opdiff/targets/cpu/kernels.h>

namespace opdiff::variants {

struct Specimen {
  std::string name;
  std::string summary;
  std::vector<Kind> kinds;  ///< the right names for its fault; none if it is sound
  Kernel kernel;
};

using Specimens = std::vector<Specimen>;

/// Applies a statement's paths and options to a kernel. "stateful=true" keeps it on one thread.
Kernel stated(Kernel kernel, std::string_view statement);

/// Adds an operator's specimens to a list.
template <class Op>
class Adder {
 public:
  using Body = std::function<void(cpu::Call<Op>)>;
  explicit Adder(Specimens& list) : list_(list) {}

  void operator()(const std::string& name, std::vector<Kind> kinds, std::string summary,
                  std::string_view statement, const Body& body) const {
    list_.push_back({std::string(Op::name) + '-' + name, std::move(summary), std::move(kinds),
                     stated(cpu::kernel<Op>(cpu::plain_machine, body), statement)});
  }

 private:
  Specimens& list_;
};

/// Gets an element's place in row-major order, and its value.
using Change = std::function<double(Index, double)>;

/// Replaces an input by a changed copy, in fp32 unless it holds integers.
void edit(Tensors& inputs, const std::string& name, const Change& change);
/// Changes a result where it lies.
void rewrite(const Tensor& output, const Change& change);

/// Computes as `cpu` does, and changes a result before its final rounding.
template <class Op>
void compute_then(cpu::Call<Op> call, const std::string& name, const Change& change,
                  Rounding rounding = Rounding::nearest_even) {
  const Tensor output = call.outputs[name];
  call.outputs.assign(name, Tensor::empty(DType::fp32, output.shape));
  cpu::compute(call);
  rewrite(call.outputs[name], change);
  write_values(read_values(call.outputs[name]).data(), output, rounding);
}

inline double unchanged(Index /*place*/, double value) { return value; }

float in(DType dtype, double value, Rounding rounding = Rounding::nearest_even);

}  // namespace opdiff::variants
