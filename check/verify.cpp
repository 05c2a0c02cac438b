#include <opdiff/check/verify.h>

#include <opdiff/check/diagnose/diagnose.h>
#include <opdiff/check/non_finite.h>
#include <opdiff/check/outputs.h>
#include <opdiff/check/run.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/core/values.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff {
namespace {

Path path_of(const Definition& definition, const Statement& statement, const Tensor& first) {
  if (statement.paths.size() > 1) throw UsageError("one result is judged on one path");
  if (statement.paths.empty() && !definition.usual_path.empty())
    return find_path(definition.usual_path);
  return statement.paths.empty() ? plain_path_of(first.dtype) : find_path(statement.paths[0]);
}

std::string inputs_text(const Signature& signature) {
  std::vector<std::string> texts;
  texts.reserve(signature.inputs.size());
  for (const TensorSpec& spec : signature.inputs)
    texts.push_back(fmt::format("{}[{}]", spec.name,
                                fmt::join(spec.sizes.empty() ? spec.axes : spec.sizes, ", ")));
  return fmt::to_string(fmt::join(texts, ", "));
}

/// The tensor with its axes in the operator's order. A batch axis that it lacks is added, and so is
/// the axis of a scalar. Rows may come with any number of axes.
Tensor in_usual_order(const Layout& layout, const TensorSpec& spec, Tensor tensor) {
  const std::vector<std::size_t> order = layout.order_of(spec);
  if (spec.shape == Shape{1} && tensor.size() == 1) return broadcast(tensor, {1});
  if (spec.axes[0] == "row" && tensor.rank() != 2 && tensor.rank() > 0 && tensor.size() > 0) {
    tensor = contiguous(tensor);
    tensor.shape = {tensor.size() / tensor.shape.back(), tensor.shape.back()};
    tensor.strides = contiguous_strides(tensor.shape);
  }
  if (tensor.rank() + 1 == order.size() && (tensor.rank() == 0 || spec.axes[order[0]] == "batch"))
    tensor = tensor.with_rank(order.size());
  if (tensor.rank() != order.size()) return tensor;
  std::vector<std::size_t> back(order.size());
  for (std::size_t axis = 0; axis < order.size(); ++axis) back[order[axis]] = axis;
  return tensor.permute(back);
}

/// Such a tensor may be a single value for all, or a vector in place of one row or column.
bool is_scales(const TensorSpec& spec) {
  return spec.is_auxiliary && spec.name.ends_with("_scale");
}

/// A choice for one option under which the results have their right shapes and formats.
std::string fitting_option(const Definition& definition, const Case& c,
                           const std::vector<Returned>& results) {
  for (const FieldDescription& field : definition.fields) {
    for (const std::string_view choice : field.choices) {
      Case other = c;
      assign(other.settings, field.name, choice);
      try {
        definition.validate(other.settings, c.path);
      } catch (const UsageError&) {
        continue;
      }
      const std::vector<TensorSpec> specs = definition.signature(other).outputs;
      const auto fits = [](const TensorSpec& spec, const Returned& result) {
        return !misfit(spec.name, result, {nullptr, spec.dtype, spec.shape});
      };
      if (std::ranges::equal(specs, results, fits)) return fmt::format("{}={}", field.name, choice);
    }
  }
  return "";
}

/// Results, and inputs of their shape, are read a few rows at a time. If their rows are not
/// contiguous, one copy in tiles costs far less than that.
Tensor along_rows(const Tensor& tensor) {
  const bool is_crosswise = tensor.rank() > 1 && tensor.size() > 0 && tensor.strides.back() > 1;
  return is_crosswise ? contiguous(tensor) : tensor;
}

/// Works out the case that some tensors are a call of.
class Reading {
 public:
  Reading(const Definition& definition, const Statement& statement, const GivenInputs& given,
          const std::vector<Returned>& results)
      : definition_(definition), statement_(statement), results_(results) {
    statement.validate(definition);
    if (given.in_order.empty() && given.by_name.size() == 0)
      throw UsageError("no inputs were given");
    c = {definition.name,
         path_of(definition, statement,
                 given.in_order.empty() ? given.by_name.begin()->tensor : given.in_order[0])};
    c.inputs = "given";
    for (const FieldDescription& field : definition.fields) {
      if (field.role == Field::Role::size) assign(c.settings, field.name, "1");
    }
    restate();
    const Tensors named = name_inputs(given);
    // Which tensors there are does not depend on their axes, and the other options may.
    const Settings stated = c.settings;
    infer(named);
    for (const TensorSpec& spec : definition.signature(c).inputs)
      inputs.assign(spec.name, in_usual_order(statement.layout, spec, required(named, spec)));
    c.settings = stated;
    infer(inputs);
    read_sizes();
    for (const auto& [name, tensor] : named) {
      if (inputs.find(name) != nullptr) continue;
      throw UsageError(fmt::format("{} with these options takes {}, and no {} of shape {}", c.op,
                                   inputs_text(definition.signature(c)), name, tensor.shape));
    }
    c.settings = definition.validate(c.settings, c.path);
    signature = definition.signature(c);
    for (const TensorSpec& spec : signature.inputs) conform(spec, named[spec.name]);
  }

  Case c;
  Signature signature;
  Tensors inputs;

 private:
  void restate() {
    for (const Range& range : statement_.sweep) {
      assign(c.settings, range.name, only_value(range));
    }
  }

  void infer(const Tensors& tensors) {
    c.settings = definition_.infer(c.settings, tensors, results_.size());
    restate();
  }

  [[nodiscard]] const Tensor& required(const Tensors& named, const TensorSpec& spec) const {
    const Tensor* tensor = named.find(spec.name);
    if (tensor != nullptr) return *tensor;
    throw UsageError(fmt::format("{} takes {}; {} is missing", c.op,
                                 inputs_text(definition_.signature(c)), spec.name));
  }

  [[nodiscard]] Tensors name_inputs(const GivenInputs& given) const {
    const Signature plain = definition_.signature(c);
    if (given.in_order.size() > plain.inputs.size()) {
      throw UsageError(fmt::format("{} takes {}, not {}; give any others by name", c.op,
                                   inputs_text(plain),
                                   counted(std::ssize(given.in_order), "tensor")));
    }
    Tensors named = given.by_name;
    for (std::size_t i = 0; i < given.in_order.size(); ++i)
      named.assign(plain.inputs[i].name, given.in_order[i]);
    for (const TensorSpec& spec : plain.inputs) std::ignore = required(named, spec);
    for (const auto& [name, tensor] : named) {
      if (tensor.size() == 0)
        throw UsageError(fmt::format("{} is empty: its shape is {}", name, tensor.shape));
    }
    return named;
  }

  void read_sizes() {
    std::vector<std::string> read;
    for (const TensorSpec& spec : definition_.signature(c).inputs) {
      const Tensor& tensor = inputs[spec.name];
      if (is_scales(spec)) continue;
      if (tensor.rank() != spec.shape.size()) {
        throw UsageError(fmt::format("{} takes {}; {} has the shape {}", c.op,
                                     inputs_text(definition_.signature(c)), spec.name,
                                     tensor.shape));
      }
      for (std::size_t axis = 0; axis < spec.sizes.size(); ++axis) {
        const FieldDescription* field = definition_.find(spec.sizes[axis]);
        if (field == nullptr || field->role != Field::Role::size || contains(read, field->name))
          continue;
        assign(c.settings, read.emplace_back(field->name), std::to_string(tensor.shape[axis]));
      }
    }
    read_sizes_of_results(read);
    restate();
  }

  /// Such as the k of a top-k, which no input shows.
  void read_sizes_of_results(std::vector<std::string> read) {
    const Signature plain = definition_.signature(c);
    for (const TensorSpec& spec : plain.inputs)
      read.insert(read.end(), spec.sizes.begin(), spec.sizes.end());
    for (std::size_t i = 0; i < std::min(results_.size(), plain.outputs.size()); ++i) {
      const TensorSpec& spec = plain.outputs[i];
      const Tensor tensor =
          in_usual_order(statement_.layout, spec,
                         results_[i].tensor.value_or(Tensor{.shape = {0}, .strides = {0}}));
      for (std::size_t axis = 0;
           axis < spec.sizes.size() && tensor.rank() == spec.sizes.size() && tensor.size() > 0;
           ++axis) {
        const std::string& name = spec.sizes[axis];
        if (definition_.find(name) != nullptr && !contains(read, name))
          assign(c.settings, read.emplace_back(name), std::to_string(tensor.shape[axis]));
      }
    }
  }

  /// Only the path's own operands must have its format: the reference reads the rest as they are.
  void conform(const TensorSpec& spec, const Tensor& given) {
    Tensor tensor = taken_as(spec.dtype, inputs[spec.name]);
    if (spec.axes[0] == "batch" && tensor.shape[0] == 1) {
      tensor.shape[0] = spec.shape[0];
      tensor.strides[0] = 0;
    }
    if (is_scales(spec) &&
        (tensor.size() == 1 || (tensor.rank() == 1 && tensor.size() == element_count(spec.shape) &&
                                contains(spec.shape, tensor.size())))) {
      tensor.strides.assign(spec.shape.size(), tensor.size() == 1 ? 0 : tensor.strides[0]);
      tensor.shape = spec.shape;
    }
    if (tensor.shape != spec.shape) {
      throw UsageError(
          fmt::format("{} has the shape {}, where the other inputs and the options call for {}",
                      spec.name, given.shape,
                      Tensor{nullptr, spec.dtype, spec.shape, spec.shape}
                          .permute(statement_.layout.order_of(spec))
                          .shape));
    }
    const bool is_index = is_integer(spec.dtype) && spec.dtype != DType::uint8;
    const bool is_operand = !is_index && !contains(definition_.optional_inputs(), spec.name);
    if (is_operand ? tensor.dtype != spec.dtype
                   : is_integer(tensor.dtype) != is_integer(spec.dtype)) {
      throw UsageError(fmt::format("{} has dtype {}, but the path {} takes {}", spec.name,
                                   name_of(tensor.dtype), c.path.name, name_of(spec.dtype)));
    }
    const bool is_like_a_result = contains(signature.outputs, spec.sizes, &TensorSpec::sizes);
    inputs.assign(spec.name, is_like_a_result ? along_rows(tensor) : tensor);
  }

  const Definition& definition_;
  const Statement& statement_;
  const std::vector<Returned>& results_;
};

struct Judged {
  Evidence evidence;
  CaseResult result;
  bool has_its_tensors;
};

Judged judge_results(const Operator& op, const Statement& statement, const GivenInputs& inputs,
                     const std::vector<Returned>& results) {
  const Stopwatch stopwatch;
  const Reading reading(op.definition, statement, inputs, results);
  const Signature& signature = reading.signature;
  statement.layout.require_known({signature});
  if (results.size() != signature.outputs.size()) {
    throw UsageError(fmt::format("{} with these options has {}, not {}", reading.c.op,
                                 counted(std::ssize(signature.outputs), "result"), results.size()));
  }

  CaseResult result{to_text(reading.c), reading.c.inputs};
  Tensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const TensorSpec& spec = signature.outputs[i];
    const Tensor like{nullptr, spec.dtype, spec.shape, spec.shape};
    if (const auto& given = results[i].tensor) {
      const Tensor tensor = in_usual_order(statement.layout, spec, *given);
      outputs.assign(spec.name, taken_as(spec.dtype, along_rows(tensor)));
      if (!misfit(spec.name, {tensor}, like)) continue;
    }
    // Said in the caller's own order of axes.
    if (auto finding = misfit(spec.name, results[i], like.permute(statement.layout.order_of(spec))))
      add_finding(result, *finding);
  }
  // A bias of zeros or weights of 1 are no reason to doubt the rest.
  Tensors essential;
  for (const auto& [name, tensor] : reading.inputs) {
    const TensorSpec& spec = signature.input(name);
    const bool is_parameter =
        spec.is_auxiliary || (spec.shape.size() == 1 && !is_integer(spec.dtype));
    if (!is_parameter && !contains(op.definition.optional_inputs(), name))
      essential.assign(name, tensor);
  }
  Expectations expectations;
  const bool has_its_tensors = result.findings.empty();
  if (const std::string option =
          has_its_tensors ? "" : fitting_option(op.definition, reading.c, results);
      !option.empty()) {
    result.findings[0].message += fmt::format("; if that is meant, state {}", option);
  }
  if (has_its_tensors) {
    if (op.definition.blank) {
      for (const TensorSpec& spec : signature.outputs)
        outputs.assign(spec.name, copy_of(outputs[spec.name]));
      op.definition.blank(reading.c, reading.inputs, outputs);
    }
    if (op.rule) {
      judge_by_rule(op, reading.c, signature, reading.inputs, outputs, result);
    } else if (!passes_screen(op, reading.c, reading.inputs, essential, outputs, result)) {
      expectations = op.expectations(reading.c, reading.inputs);
      judge_numerics(signature, expectations, outputs, result);
    }
  }
  set_status(reading.inputs, essential, expectations, result);
  mistrust_non_finite(outputs, result);
  result.seconds = stopwatch.seconds();
  return {{reading.c, reading.inputs, outputs}, std::move(result), has_its_tensors};
}

}  // namespace

Tensors reference_of(const Operator& op, const Statement& statement, const GivenInputs& inputs) {
  const FloatMode mode;
  const std::vector<Returned> no_results;
  const Reading reading(op.definition, statement, inputs, no_results);
  statement.layout.require_known({reading.signature});
  const Tensors all = op.reference(reading.c, reading.inputs);
  Tensors results;
  for (const TensorSpec& spec : reading.signature.outputs) {
    const Tensor& result = all[spec.name];
    results.assign(spec.name, (is_integer(spec.dtype) ? converted(result, spec.dtype) : result)
                                  .permute(statement.layout.order_of(spec)));
  }
  return results;
}

CaseResult judge_given(const Operator& op, const Statement& statement, const GivenInputs& inputs,
                       const std::vector<Returned>& results) {
  const FloatMode mode;
  return judge_results(op, statement, inputs, results).result;
}

Report verify(const Operator& op, const Statement& statement, const GivenInputs& inputs,
              const std::vector<Returned>& results) {
  const FloatMode mode;
  auto [evidence, result, has_its_tensors] = judge_results(op, statement, inputs, results);
  Report report = report_on_given("verify", evidence.c, std::move(result));
  if (has_its_tensors && report.verdict() == Verdict::failed)
    diagnose(op, {evidence}, report.sections[0]);
  report.sections[0].not_covered.emplace_back(
      "no guards applied, since the call had been made already");
  return report;
}

}  // namespace opdiff
