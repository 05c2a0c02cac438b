#include <opdiff/check/compare.h>

#include <opdiff/check/describe.h>
#include <opdiff/check/guards.h>
#include <opdiff/check/judge.h>
#include <opdiff/check/outputs.h>
#include <opdiff/check/run.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/core/values.h>
#include <opdiff/fixtures/family.h>
#include <opdiff/tolerance/measured.h>

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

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
  const bool as_given = std::ranges::any_of(
      inputs, [&](const NamedTensor& input) { return input.tensor.dtype == path.storage; });
  Tensors rounded;
  for (const auto& [name, tensor] : inputs) {
    const bool stays = as_given || is_integer(tensor.dtype);
    rounded.assign(name,
                   stays ? tensor : make_tensor(path.storage, tensor.shape, read_values(tensor)));
  }
  return rounded;
}

/// Other values of the same kind, for a warm-up.
Tensors reversed(const Tensors& inputs) {
  Tensors other;
  for (const auto& [name, tensor] : inputs) {
    std::vector<double> values = read_values(tensor);
    std::ranges::reverse(values);
    other.assign(
        name, is_integer(tensor.dtype) ? tensor : make_tensor(tensor.dtype, tensor.shape, values));
  }
  return other;
}

std::string result_name(std::size_t index, std::size_t count) {
  return count == 1 ? "out" : fmt::format("out{}", index);
}

Tensors named(const std::vector<Returned>& results) {
  Tensors kept;
  for (const auto& [tensor, type] : results) {
    if (!tensor) throw UsageError(fmt::format("the reference returns {}, not a tensor", type));
    kept.assign(result_name(kept.size(), results.size()), *tensor);
  }
  return kept;
}

Tensors results_of(const TensorFunction& reference, const Tensors& inputs) {
  const auto answer = reference(inputs);
  if (const auto* declined = std::get_if<Unsupported>(&answer))
    throw UsageError("the reference declines the inputs: " + declined->reason);
  const Tensors results = named(std::get<0>(answer));
  if (results.size() == 0) throw UsageError("the reference returns nothing");
  return results;
}

Tensors with_an_axis(const Tensors& tensors) {
  Tensors all;
  for (const auto& [name, tensor] : tensors)
    all.assign(name, tensor.with_rank(std::max<std::size_t>(tensor.rank(), 1)));
  return all;
}

/// Indices must be equal, wherever the reference's own rounding does not change them.
void judge_integers(const TensorSpec& spec, const Tensor& output, const Tensor& working,
                    const Tensor& exact, CaseResult& result) {
  const std::vector<double> values = read_values(output);
  const std::vector<double> rough = read_values(working);
  const std::vector<double> right = read_values(exact);
  std::vector<Index> wrong;
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (values[i] != right[i] && rough[i] == right[i]) wrong.push_back(i);
  }
  if (wrong.empty()) return;
  add_finding(result,
              describe(Kind::unexplained, spec.name + " holds other integers than the reference",
                       spec, wrong, output, exact));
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
    CaseResult result{to_text({"compare", path_, {}, "given"}), "given"};
    // The candidate goes first, or its results could lie in memory that holds the reference's.
    const GuardedCall call(signature_, inputs_, 0);
    std::variant<std::vector<Returned>, Unsupported> answer;
    attempt([&] { comparison_.candidate(GuardedCall(signature_, reversed(inputs_), 0).inputs()); });
    const std::optional<Finding> crash =
        attempt([&] { answer = comparison_.candidate(call.inputs()); });
    if (const auto* declined = std::get_if<Unsupported>(&answer)) {
      result.status = Status::unsupported;
      result.reason = declined->reason;
      return result;
    }
    const std::vector<Returned>& results = std::get<0>(answer);

    const GuardedCall own(signature_, inputs_, 0);
    const Tensors working = results_of(comparison_.reference, own.inputs());
    if (crash) add_finding(result, *crash);
    for (Finding& finding : call.trespasses(signature_, inputs_)) {
      const bool as_the_reference =
          finding.kind == Kind::input_modified &&
          !differing_elements(own.inputs()[finding.tensor], inputs_[finding.tensor]).empty();
      if (as_the_reference)
        gaps.push_back("what both write into " + finding.tensor + " was not compared");
      if (!as_the_reference) add_finding(result, std::move(finding));
    }
    if (!crash && fit(results, working, result))
      judge_results(with_an_axis(named(results)), with_an_axis(working), result);
    set_status(inputs_, essential(), expectations_, result);
    return result;
  }

  std::vector<std::string> gaps;

 private:
  /// A reference may well return more precision than the path's results have.
  bool fit(const std::vector<Returned>& results, const Tensors& working, CaseResult& result) const {
    if (results.size() != working.size()) {
      add_finding(result, {Kind::layout,
                           fmt::format("returns {}; the reference returns {}",
                                       counted(std::ssize(results), "result"), working.size())});
      return false;
    }
    bool fits = true;
    auto given = results.begin();
    for (auto [name, like] : working) {
      const std::optional<Tensor>& tensor = given->tensor;
      const bool may_differ =
          tensor && (is_integer(like.dtype) ? is_integer(tensor->dtype)
                                            : tensor->dtype == path_.result &&
                                                  size_of(like.dtype) > size_of(path_.result));
      if (may_differ) like.dtype = tensor->dtype;
      if (const auto finding = misfit(name, *given++, like)) {
        add_finding(result, *finding);
        fits = false;
      }
    }
    return fits;
  }

  void judge_results(const Tensors& outputs, const Tensors& working, CaseResult& result) {
    const ExactFunction exact = [&](const Tensors& wide) {
      return widened(with_an_axis(results_of(comparison_.exact, wide)));
    };
    const Tensors reference = exact(widened(inputs_));
    Signature signature;
    for (const auto& [name, tensor] : outputs) {
      if (tensor.size() == 0) throw UsageError("the reference's result " + name + " is empty");
      if (reference[name].shape != tensor.shape)
        throw UsageError("the reference's result " + name + " has another shape in fp64");
      const TensorSpec spec = spec_of(name, tensor.dtype, tensor);
      if (is_integer(tensor.dtype)) {
        judge_integers(spec, tensor, working[name], reference[name], result);
      } else {
        signature.outputs.push_back(spec);
      }
    }
    if (signature.outputs.empty()) return;
    expectations_ = measure_expectations(signature.outputs, path_, inputs_, exact, reference,
                                         {path_.storage, working});
    judge_numerics(signature, expectations_, outputs, result);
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
  Expectations expectations_;
};

}  // namespace

Report compare(const Comparison& comparison, const Tensors& inputs, const Path& path) {
  const Stopwatch stopwatch;
  Comparer comparer(comparison, inputs, path);
  CaseResult result = comparer.judge();
  result.seconds = stopwatch.seconds();
  Report report = report_on_given(comparison.name, {"compare", path}, std::move(result));
  std::vector<std::string>& gaps = report.sections[0].not_covered;
  gaps.insert(gaps.end(), comparer.gaps.begin(), comparer.gaps.end());
  return report;
}

}  // namespace opdiff
