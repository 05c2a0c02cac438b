#include <opdiff/check/reading.h>

#include <opdiff/core/lists.h>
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

/// Such a tensor may be a single value for all, or a vector in place of one row or column.
bool is_scales(const TensorSpec& spec) {
  return spec.is_auxiliary && spec.name.ends_with("_scale");
}

class Reader : public Reading {
 public:
  Reader(const Definition& definition, const Statement& statement, const GivenInputs& given,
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

}  // namespace

Reading read_call(const Definition& definition, const Statement& statement,
                  const GivenInputs& given, const std::vector<Returned>& results) {
  Reader reader(definition, statement, given, results);
  return {std::move(reader.c), std::move(reader.signature), std::move(reader.inputs)};
}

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

Tensor along_rows(const Tensor& tensor) {
  const bool is_crosswise = tensor.rank() > 1 && tensor.size() > 0 && tensor.strides.back() > 1;
  return is_crosswise ? contiguous(tensor) : tensor;
}

}  // namespace opdiff
