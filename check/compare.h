#pragma once

#include <opdiff/core/report.h>
#include <opdiff/targets/own/call.h>

namespace opdiff {

/// A function of some tensors. It may write to them. Its results are in memory of their own.
using TensorFunction =
    std::function<std::variant<std::vector<Returned>, Unsupported>(const Tensors&)>;

struct Comparison {
  std::string name;  ///< of the candidate
  TensorFunction candidate;
  TensorFunction reference;  ///< as it is, at the precision of the inputs that it gets
  TensorFunction exact;      ///< the reference in fp64
};

/// Judges a candidate for an operator that opdiff lacks. Unless one of the inputs has the path's
/// format, all floating-point ones are rounded to it. An error of the reference's is thrown.
Report compare(const Comparison& comparison, const Tensors& inputs, const Path& path);

}  // namespace opdiff
