#include <opdiff/check/formula.h>

#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/measured.h>

#include <fmt/format.h>

#include <memory>

namespace opdiff {
namespace {

/// What a signature's line says.
struct Outline {
  struct Entry {
    std::string name;
    std::optional<DType> dtype;
    std::vector<std::string> axes;  ///< names of sizes, or numbers
  };

  std::string name;
  std::string summary;
  std::vector<Entry> inputs;
  std::vector<Entry> outputs;
  std::vector<std::string> sizes;
  Settings options;
};

bool is_number(const std::string& axis) { return axis[0] >= '0' && axis[0] <= '9'; }

std::vector<Outline::Entry> read_tensors(std::string_view text, std::vector<std::string>& sizes) {
  std::vector<Outline::Entry> entries;
  for (const std::string& piece : split(text, "]")) {
    if (split(piece, " ,").empty()) continue;
    const std::size_t bracket = piece.find('[');
    const std::vector<std::string> words = split(piece.substr(0, bracket), " ,");
    if (bracket == std::string::npos || words.empty() || words.size() > 2)
      throw UsageError(fmt::format("'{}' is no tensor such as x[rows, n] or fp32 w[n]", piece));
    Outline::Entry entry{words.back(), {}, split(piece.substr(bracket + 1), " ,")};
    if (words.size() == 2) entry.dtype = format_of(find_dtype(words[0])).dtype;
    if (entry.axes.empty()) throw UsageError(entry.name + " needs an axis; write [1] for a scalar");
    for (const std::string& axis : entry.axes) {
      if (!is_number(axis) && !contains(sizes, axis)) sizes.push_back(axis);
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

Outline read_outline(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::size_t arrow = text.find("->");
  const std::size_t end = std::min(text.find(';'), text.size());
  const auto malformed = [&] {
    return UsageError(fmt::format(
        "'{}' must have the form 'name: x[rows, n], w[n] -> y[rows, n]; eps=1e-6'", text));
  };
  if (colon >= arrow || arrow >= end) throw malformed();
  const std::vector<std::string> name = split(text.substr(0, colon), " ");
  Outline outline;
  outline.inputs = read_tensors(text.substr(colon + 1, arrow - colon - 1), outline.sizes);
  outline.outputs = read_tensors(text.substr(arrow + 2, end - arrow - 2), outline.sizes);
  if (name.size() != 1 || outline.inputs.empty() || outline.outputs.empty()) throw malformed();
  outline.name = name[0];
  outline.summary = text.substr(colon + 1, end - colon - 1);
  for (const std::string& word : split(text.substr(end), "; ,"))
    outline.options.push_back(parse_setting(word));

  std::vector<std::string> names;
  for (const auto* side : {&outline.inputs, &outline.outputs}) {
    for (const Outline::Entry& entry : *side) {
      if (contains(names, entry.name))
        throw UsageError(fmt::format("'{}' has two tensors named {}", text, entry.name));
      names.push_back(entry.name);
    }
  }
  return outline;
}

/// The struct that `define` wants, with its members in lists.
struct Outlined {
  std::shared_ptr<const Outline> outline;
  std::string_view name;
  std::string_view summary;
  std::vector<Index> sizes;
  std::vector<double> options;

  std::vector<Field> fields() {
    std::vector<Field> all;
    all.reserve(sizes.size() + options.size());
    for (std::size_t i = 0; i < sizes.size(); ++i)
      all.push_back(size_field(outline->sizes[i], sizes[i]));
    for (std::size_t i = 0; i < options.size(); ++i)
      all.push_back(field(outline->options[i].name, options[i], ""));
    return all;
  }

  void validate(const Path& /*path*/) const {}

  [[nodiscard]] std::vector<TensorSpec> specs(const std::vector<Outline::Entry>& entries,
                                              DType usual) const {
    std::vector<TensorSpec> all;
    for (const Outline::Entry& entry : entries) {
      TensorSpec& spec = all.emplace_back(
          TensorSpec{entry.name, entry.dtype.value_or(usual), {}, entry.axes, entry.axes});
      for (const std::string& axis : entry.axes) {
        spec.shape.push_back(
            is_number(axis)
                ? parse_integer("an axis", axis, 1, largest_size)
                : sizes[std::ranges::find(outline->sizes, axis) - outline->sizes.begin()]);
      }
    }
    return all;
  }

  [[nodiscard]] Signature signature(const Path& path) const {
    return {specs(outline->inputs, path.storage), specs(outline->outputs, path.result)};
  }
};

Fixtures fixtures_for(const Definition& definition, const std::shared_ptr<const Outline>& outline) {
  const auto shapes = [outline](Tier tier, const Sweep& /*sweep*/) {
    // The formula is the user's own loops, run eight times.
    const bool few = outline->sizes.size() <= 3;
    std::vector<Axis> axes;
    for (const std::string& size : outline->sizes)
      axes.push_back({size, edge_lengths(tier), few ? Shape{5, 19, 32} : Shape{2, 3, 5}});
    return axes.empty() ? std::vector<PlannedShape>(1) : sweep_axes(axes, tier, 1 << 17);
  };
  const auto make = [definition](const Case& c, Family family) {
    const Signature signature = definition.signature(c);
    Tensors inputs;
    for (const TensorSpec& spec : signature.inputs) {
      // Peaked values overflow an exp from which no maximum was taken.
      const Draw draw{.family = family,
                      .magnitude = family == Family::peaked ? 32.0 : 1.0,
                      .ceiling = ceiling_of(signature.outputs[0], c.path)};
      inputs.assign(spec.name, draw_tensor(random_of(c), spec, draw));
    }
    return inputs;
  };
  using enum Family;
  return {shapes, nullptr, {normal, same_sign, large_mean, tiny, outliers, peaked}, make};
}

}  // namespace

Operator make_operator(std::string_view signature, const std::function<void(const Call&)>& in_fp64,
                       const std::function<void(const Call&)>& in_fp32) {
  const FloatMode mode;
  const auto outline = std::make_shared<const Outline>(read_outline(signature));
  Outlined defaults{outline, outline->name, outline->summary,
                    std::vector<Index>(outline->sizes.size(), 1),
                    std::vector<double>(outline->options.size())};
  const std::vector<Field> fields = defaults.fields();
  for (const auto& [name, value] : outline->options)
    choose_named("option", name, fields).parse(value);
  const Definition definition = define(defaults);

  const auto compute = [=](DType dtype, const Case& c, const Tensors& inputs) {
    Call call{definition.arguments(c.settings), c};
    for (const auto& [name, tensor] : inputs) call.inputs.assign(name, converted(tensor, dtype));
    for (const TensorSpec& spec : definition.signature(c).outputs)
      call.outputs.assign(spec.name, make_tensor(dtype, spec.shape,
                                                 std::vector<double>(element_count(spec.shape))));
    const FloatMode restored;
    (dtype == DType::fp64 ? in_fp64 : in_fp32)(call);
    return call.outputs;
  };
  const auto expectations = [=](const Case& c, const Tensors& inputs) {
    const ExactFunction exact = std::bind_front(compute, DType::fp64, c);
    return measure_expectations(definition.signature(c).outputs, c.path, inputs, exact,
                                exact(inputs), {DType::fp32, compute(DType::fp32, c, inputs)});
  };
  return {definition, fixtures_for(definition, outline), std::bind_front(compute, DType::fp64),
          expectations};
}

}  // namespace opdiff
