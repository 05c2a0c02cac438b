#include <opdiff/check/invariance.h>

#include <opdiff/check/history.h>
#include <opdiff/check/judge.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>

#include <numeric>

namespace opdiff {
namespace {

/// Compares the last rows of one case's batch.
class Comparer {
 public:
  Comparer(const SectionPlan& plan, const Case& c, std::string_view size_name)
      : plan_(plan),
        definition_(plan.op->definition),
        case_(c),
        signature_(definition_.signature(c)),
        size_name_(size_name),
        size_(std::stoll(choose_named("size", size_name, c.settings).value)),
        inputs_(plan.op->fixtures.inputs_of(c)) {}

  void compare(Invariance& tally) const {
    const std::optional<Tensors> whole = size_ > 1 ? call(case_, inputs_) : std::nullopt;
    if (!whole) return;
    const auto record = [&](const std::optional<Tensors>& other, Index count,
                            const std::string& how) {
      if (!other) return;
      ++tally.comparisons;
      for (const TensorSpec& spec : signature_.outputs) {
        const Tensor own = last(spec, (*whole)[spec.name], count);
        const Index changed =
            std::ssize(differing_elements(own, last(spec, (*other)[spec.name], count)));
        if (changed == 0) continue;
        if (tally.differences++ == 0)
          tally.example = fmt::format("{} of {} elements of {} change {}, in '{}'", changed,
                                      own.size(), spec.name, how, to_text(case_));
        return;
      }
    };
    record(call(case_, among_zeros()), 1, "when the rest of the batch is zeros");
    const Statement& statement = plan_.kernel.statement;
    if (statement.max_shapes > 0 || plan_.kernel.max_shapes > 0) return;
    Index unit = 1;
    for (const Range& range : statement.multiples_for(definition_, case_))
      unit = range.name == size_name_ ? std::lcm(unit, range.multiple_of) : unit;
    for (Index count = unit; count < size_;
         count = std::max(2 * count + unit, size_ / 2 / unit * unit)) {
      record(alone(count), count, fmt::format("from {0}={1} to {0}={2}", size_name_, size_, count));
    }
  }

 private:
  /// All of a tensor that has no such axis.
  [[nodiscard]] Tensor last(const TensorSpec& spec, const Tensor& tensor, Index count) const {
    const std::size_t axis = std::ranges::find(spec.sizes, size_name_) - spec.sizes.begin();
    return axis < spec.sizes.size() ? tensor.slice(axis, tensor.shape[axis] - count, count)
                                    : tensor;
  }

  [[nodiscard]] Tensors among_zeros() const {
    Tensors inputs = inputs_;
    for (const TensorSpec& spec : signature_.inputs) {
      if (spec.is_auxiliary || (is_integer(spec.dtype) && spec.dtype != DType::uint8) ||
          !contains(spec.sizes, size_name_))
        continue;
      const Tensor padded = Tensor::empty(spec.dtype, spec.shape);
      clear(padded);
      copy_elements(last(spec, inputs_[spec.name], 1), last(spec, padded, 1));
      inputs.assign(spec.name, padded);
    }
    return inputs;
  }

  [[nodiscard]] std::optional<Tensors> alone(Index count) const {
    Case smaller = case_;
    assign(smaller.settings, size_name_, std::to_string(count));
    if (!plan_.kernel.statement.objection(definition_, smaller).empty()) return {};
    Tensors inputs;
    for (const TensorSpec& spec : signature_.inputs)
      inputs.assign(spec.name, last(spec, inputs_[spec.name], count));
    return call(smaller, inputs);
  }

  /// Empty if the kernel declines or fails, which the verdict deals with.
  [[nodiscard]] std::optional<Tensors> call(const Case& c, const Tensors& inputs) const {
    Signature signature = definition_.signature(c);
    for (TensorSpec& spec : signature.inputs)
      spec.shape = inputs[spec.name].shape;  // a cache keeps its pages
    const GuardedCall buffers(plan_.kernel.statement.layout.arrange(signature, c), inputs, 0);
    Outcome outcome;
    if (attempt([&] { outcome = plan_.kernel.run(c, buffers.inputs(), buffers.outputs()); }) ||
        std::holds_alternative<Unsupported>(outcome))
      return {};
    if (definition_.blank) definition_.blank(c, inputs, buffers.outputs());
    return buffers.outputs();
  }

  const SectionPlan& plan_;
  const Definition& definition_;
  Case case_;
  Signature signature_;
  std::string_view size_name_;
  Index size_;
  Tensors inputs_;
};

}  // namespace

Invariance check_invariance(const SectionPlan& plan) {
  Invariance tally;
  for (const Case& c : plain_cases(plan, largest_size, 0x1p30)) {
    const std::string_view size_name = plan.op->definition.batch_size(c.settings);
    if (!size_name.empty()) Comparer(plan, c, size_name).compare(tally);
  }
  if (tally.comparisons == 0) tally.example = "no case has a batch of independent rows";
  return tally;
}

}  // namespace opdiff
