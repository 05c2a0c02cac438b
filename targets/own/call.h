// What a user's own kernel is given, in whichever way it was brought.
#pragma once

#include <opdiff/targets/target.h>

#include <optional>

namespace opdiff {

/// One call. Its sizes and options are read by name, as in `call.size("m")`.
struct Call : Arguments {
  Case c;
  Tensors inputs;   ///< with their axes in the order that the kernel stated
  Tensors outputs;  ///< the same; they hold poison, unless they are inputs too
  std::vector<std::string> optional_inputs;  ///< all that options can add, present or not
  std::vector<std::string> in_place;         ///< the outputs that the kernel leaves in its inputs
  Index alignment = usual_alignment;
  std::string framework;
  std::string device;
};

/// A user's function, with what it states about itself.
struct OwnKernel {
  Statement statement;  ///< with no operator, the request names one
  std::function<Outcome(const Call&)> run;
  /// The options that the function can be told; all of them if this is empty.
  std::optional<std::vector<std::string>> receives;
  /// Gives `run` for the statement as the request completes it. May be empty.
  std::function<decltype(run)(const Statement&)> prepare;
  std::vector<std::string> not_covered;  ///< guards that cannot apply
  Sweep defaults;                        ///< entries that hold where nothing else states them
  /// As a `Kernel` has it. If this is empty, the function is a part of this program.
  std::function<Snapshot()> inspect;
  std::function<Timer(const Call&)> timer;  ///< as a `Kernel` has it; may be empty
};

/// What a function that makes its own results gave for one of them.
struct Returned {
  std::optional<Tensor> tensor;
  std::string type;  ///< if it is no tensor that opdiff can read: what it is
};

/// The tensor in `dtype`, if it is that in all but name: int64 indices for int32, or the bytes
/// of an 8-bit format. Otherwise the tensor as it is.
Tensor taken_as(DType dtype, Tensor tensor);

/// Why `result` cannot be the output called `name`, whose shape and dtype `like` has.
std::optional<Finding> misfit(const std::string& name, const Returned& result, const Tensor& like);

/// Copies the results into the call's outputs, other than those in place. Throws `KernelFault` if
/// their number, a shape or a dtype is wrong.
void deliver(const Call& call, const std::vector<Returned>& results);

}  // namespace opdiff
