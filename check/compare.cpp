#include <opdiff/check/compare.h>

#include <opdiff/check/describe.h>
#include <opdiff/check/guards.h>
#include <opdiff/check/judge.h>
#include <opdiff/check/non_finite.h>
#include <opdiff/check/outputs.h>
#include <opdiff/check/run.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/core/values.h>
#include <opdiff/fixtures/fixtures.h>
#include <opdiff/tolerance/compare.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/measured.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace opdiff {
namespace {

/// With the tensor's order in memory.
TensorSpec spec_of(const std::string& name, DType dtype, const Tensor& tensor) {
  TensorSpec spec{name, dtype, tensor.shape};
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis)
    spec.axes.push_back(fmt::format("axis{}", axis));
  spec.order.resize(tensor.rank());
  std::iota(spec.order.begin(), spec.order.end(), 0);
  if (!tensor.is_contiguous() && std::ranges::min(tensor.strides) > 0) {
    std::ranges::sort(spec.order, {},
                      [&](std::size_t axis) { return std::pair(-tensor.strides[axis], axis); });
  }
  return spec;
}

Tensors on_path(const Tensors& inputs, const Path& path) {
  const bool as_given =
      contains(inputs, path.storage, [](const NamedTensor& input) { return input.tensor.dtype; });
  Tensors rounded;
  for (const auto& [name, tensor] : inputs)
    rounded.assign(name,
                   as_given || is_integer(tensor.dtype) ? tensor : converted(tensor, path.storage));
  return rounded;
}

/// Other values of the same kind, for a warm-up.
Tensors reversed(const Tensors& inputs) {
  Tensors other;
  for (auto [name, view] : inputs) {
    for (std::size_t axis = 0; axis < view.rank() && !is_integer(view.dtype); ++axis) {
      view.data = view.slice(axis, view.shape[axis] - 1, 1).data;
      view.strides[axis] = -view.strides[axis];
    }
    other.assign(name, view);
  }
  return other;
}

std::string result_name(std::size_t index, std::size_t count) {
  return count == 1 ? "out" : fmt::format("out{}", index);
}

std::vector<Returned> returned_by(const TensorFunction& reference, const Tensors& inputs) {
  const FloatMode restored;
  auto answer = reference(inputs);
  if (const auto* declined = std::get_if<Unsupported>(&answer))
    throw UsageError("the reference declines the inputs: " + declined->reason);
  return std::get<0>(std::move(answer));
}

class Comparer {
 public:
  Comparer(const Comparison& comparison, const Tensors& given, const Path& path)
      : comparison_(comparison), path_(path), inputs_(on_path(given, path)) {
    for (const auto& [name, tensor] : inputs_) {
      if (tensor.size() == 0) throw UsageError(name + " is empty");
      signature_.inputs.push_back(spec_of(name, tensor.dtype, given[name]));
    }
    signature_.require_memory();
  }

  CaseResult judge() {
    // The candidate goes first, or its results could lie in memory that holds the reference's.
    const GuardedCall call(signature_, inputs_, 0);
    TensorFunction::result_type answer;
    warm_up();
    const std::optional<Finding> crash =
        attempt([&] { answer = comparison_.candidate(call.inputs()); });
    if (const auto* declined = std::get_if<Unsupported>(&answer)) {
      result_.status = Status::unsupported;
      result_.reason = declined->reason;
      return result_;
    }
    const std::vector<Returned>& results = std::get<0>(answer);
    run_reference(results.empty());

    if (crash) add_finding(result_, *crash);
    for (Finding& finding : call.trespasses(signature_, inputs_)) {
      if (finding.kind != Kind::input_modified || !contains(written_, finding.tensor))
        add_finding(result_, std::move(finding));
    }
    const std::string doubt =
        !crash && fits(results) ? judge_outputs(outputs_of(results, call.inputs())) : "";
    set_status(inputs_, essential(), expectations_, result_);
    if (result_.status != Status::failed && !doubt.empty()) {
      result_.status = Status::mistrusted;
      result_.reason = doubt;
    }
    if (result_.status != Status::failed)
      mistrust_non_finite(outputs_of(results, call.inputs()), result_);
    return result_;
  }

 private:
  void warm_up() const {
    const GuardedCall call(signature_, reversed(inputs_), 0);
    attempt([&] { comparison_.candidate(call.inputs()); });
  }

  /// What a function returned, and the inputs that the reference writes into. A scalar gets an
  /// axis.
  [[nodiscard]] Tensors outputs_of(const std::vector<Returned>& results,
                                   const Tensors& inputs) const {
    Tensors outputs;
    const auto add = [&](const std::string& name, const Tensor& tensor) {
      if (tensor.size() > 0)
        outputs.assign(name, tensor.with_rank(std::max<std::size_t>(tensor.rank(), 1)));
    };
    for (std::size_t i = 0; i < returned_.size(); ++i) {
      const auto& [tensor, type] = results.at(i);
      if (!tensor) throw UsageError(fmt::format("the reference returns {}, not a tensor", type));
      add(result_name(i, returned_.size()), *tensor);
    }
    for (const std::string& name : written_) add(name, inputs[name]);
    return outputs;
  }

  void run_reference(bool candidate_returns_nothing) {
    const GuardedCall call(signature_, inputs_, 0);
    returned_ = returned_by(comparison_.reference, call.inputs());
    for (const auto& [name, tensor] : call.inputs()) {
      if (!differing_elements(tensor, inputs_[name]).empty()) written_.push_back(name);
    }
    // torch's functions hand back what they wrote in place, and a kernel need not.
    const auto is_written = [&](const Returned& result) {
      return std::ranges::any_of(written_, [&](const std::string& name) {
        const Tensor& input = call.inputs()[name];
        return !misfit(name, result, input) &&
               differing_elements(result.tensor.value_or(input), input).empty();
      });
    };
    if (candidate_returns_nothing && std::ranges::all_of(returned_, is_written)) returned_.clear();
    working_ = outputs_of(returned_, call.inputs());
    if (working_.size() == 0)
      throw UsageError("the reference returns nothing, and writes into no input");
  }

  /// A reference may well return more precision than the path's results have.
  bool fits(const std::vector<Returned>& results) {
    if (returned_.empty()) return true;
    if (results.size() != returned_.size()) {
      add_finding(result_, {Kind::layout,
                            fmt::format("returns {}; the reference returns {}",
                                        counted(std::ssize(results), "result"), returned_.size())});
      return false;
    }
    bool all = true;
    for (std::size_t i = 0; i < results.size(); ++i) {
      Tensor like = returned_[i].tensor.value_or(Tensor());
      const DType dtype = results[i].tensor.value_or(like).dtype;
      if (is_integer(like.dtype) ? is_integer(dtype)
                                 : dtype == path_.result && size_of(like.dtype) > size_of(dtype))
        like.dtype = dtype;
      if (const auto finding = misfit(result_name(i, results.size()), results[i], like)) {
        add_finding(result_, *finding);
        all = false;
      }
    }
    return all;
  }

  /// In fp64, integers too.
  [[nodiscard]] Tensors exact(const Tensors& wide) const {
    Tensors results;
    for (const auto& [name, tensor] : outputs_of(returned_by(comparison_.exact, wide), wide))
      results.assign(name, tensor.dtype == DType::fp64 ? tensor : converted(tensor, DType::fp64));
    return results;
  }

  /// With the expectations as they are. An integer must be the reference's, at one precision or the
  /// other.
  [[nodiscard]] CaseResult held_to_reference(const Tensors& outputs) const {
    CaseResult result;
    judge_numerics(floats_, expectations_, outputs, result);
    for (const auto& [name, tensor] : outputs) {
      if (!is_integer(tensor.dtype)) continue;
      const std::vector<double> values = read_values(tensor);
      const std::vector<double> rough = read_values(working_[name]);
      std::vector<Index> wrong = elements_off_by(1, values, reference_[name]);
      std::erase_if(wrong, [&](Index i) { return values[i] == rough[i]; });
      if (wrong.empty()) continue;
      add_finding(result,
                  describe(Kind::unexplained, name + " holds other integers than the reference",
                           spec_of(name, tensor.dtype, tensor), wrong, tensor, reference_[name]));
    }
    return result;
  }

  /// How many times the least tolerance the reference's own rms error is.
  [[nodiscard]] double own_error() const {
    double worst = 0;
    for (const Expectation& expectation : expectations_) {
      for (const Statistic& statistic :
           measure(expectation, working_[expectation.name]).statistics) {
        // Its overflows say nothing of its other elements, and the kernel's are judged anyway.
        if (statistic.name == "rms" && std::isfinite(statistic.value))
          worst = std::max(worst, statistic.share());
      }
    }
    return worst;
  }

  /// Each step costs more runs of the reference, and is taken only if the one before fails. Gives
  /// any reason not to trust a pass.
  std::string judge_outputs(const Tensors& outputs) {
    const ExactFunction in_fp64 = std::bind_front(&Comparer::exact, this);
    reference_ = exact(widened(inputs_));
    for (const auto& [name, tensor] : outputs) {
      if (reference_[name].shape != tensor.shape)
        throw UsageError("the reference's result " + name + " has another shape in fp64");
      if (!is_integer(tensor.dtype)) floats_.outputs.push_back(spec_of(name, tensor.dtype, tensor));
    }
    expectations_ = least_expectations(floats_.outputs, path_, inputs_, reference_);
    CaseResult verdict = held_to_reference(outputs);
    const bool all_zero = std::ranges::all_of(reference_, [](const NamedTensor& result) {
      return std::ranges::all_of(std::span(result.tensor.as<const double>(), result.tensor.size()),
                                 std::logical_not());
    });
    std::string doubt = all_zero ? "an output of zeros would pass" : "";
    if (!verdict.findings.empty() || own_error() > margins::plainly_accurate) {
      if (!repeats(in_fp64, inputs_, reference_))
        return "the reference gives other results each time it is called";
      const Expectations least = std::exchange(
          expectations_, measure_expectations(floats_.outputs, path_, inputs_, in_fp64, reference_,
                                              {path_.storage, working_}));
      if (!all_zero) doubt = doubt_about(least, expectations_, working_);
      verdict = held_to_reference(outputs);
    }
    if (!verdict.findings.empty())
      verdict = held_to_reference(without_jumps(outputs, path_, inputs_, in_fp64, reference_));
    result_.measurements = verdict.measurements;
    for (Finding& finding : verdict.findings) add_finding(result_, std::move(finding));
    return doubt;
  }

  /// Weights of 1 are common, so the inputs are doubted only if all of them are degenerate.
  [[nodiscard]] Tensors essential() const {
    const bool varied = std::ranges::any_of(inputs_, [](const NamedTensor& input) {
      return degeneracy(input.name, input.tensor).empty();
    });
    return varied ? Tensors() : inputs_;
  }

  const Comparison& comparison_;
  Path path_;
  Tensors inputs_;
  Signature signature_;
  std::vector<Returned> returned_;    ///< by the reference, at working precision
  std::vector<std::string> written_;  ///< the inputs that it writes into
  Tensors working_;                   ///< both of those
  Tensors reference_;
  Signature floats_;  ///< the outputs that are no integers
  Expectations expectations_;
  CaseResult result_{to_text({"compare", path_, {}, "given"}), "given"};
};

}  // namespace

Report compare(const Comparison& comparison, const Tensors& inputs, const Path& path) {
  const FloatMode mode;
  const Stopwatch stopwatch;
  CaseResult result = Comparer(comparison, inputs, path).judge();
  result.seconds = stopwatch.seconds();
  return report_on_given(comparison.name, {"compare", path}, std::move(result));
}

}  // namespace opdiff
