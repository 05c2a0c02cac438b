#include <opdiff/ops/layout.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/hash.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <optional>

namespace opdiff {
namespace {

/// An axis answers to its size, to the end of it ("len" for kv_len), and to its name in findings.
std::optional<std::size_t> find_axis(const TensorSpec& spec, const std::string& name) {
  for (std::size_t axis = 0; axis < spec.sizes.size(); ++axis) {
    const std::string& size = spec.sizes[axis];
    if (size == name || size.ends_with('_' + name) || spec.axes[axis] == name) return axis;
    if (!spec.aliases.empty() && spec.aliases[axis] == name) return axis;
  }
  return {};
}

bool has_axes(const TensorSpec& spec, const std::vector<std::string>& names) {
  return std::ranges::all_of(
      names, [&](const std::string& name) { return find_axis(spec, name).has_value(); });
}

std::vector<TensorSpec*> all_of(Signature& signature) {
  std::vector<TensorSpec*> specs;
  for (auto* side : {&signature.inputs, &signature.outputs}) {
    for (TensorSpec& spec : *side) specs.push_back(&spec);
  }
  return specs;
}

/// Activations and weights, as opposed to tables, scales and indices.
bool is_main(const TensorSpec& spec) { return spec.shape.size() >= 2 && !spec.is_auxiliary; }

enum class Spacing : std::uint8_t { tight, padded, fused };

/// `extra` differs from tensor to tensor, so that strides cannot be mixed up unseen.
Shape spaced_strides(const TensorSpec& spec, Spacing spacing, Index step, Index extra,
                     Index alignment) {
  const std::size_t rank = spec.shape.size();
  // In a fused buffer, other tensors lie between one token's heads and the next token's.
  const std::size_t token_place = rank < 3 ? 0 : rank - 3;
  Shape strides(rank);
  Index stride = 1;
  for (std::size_t place = rank; place-- > 0;) {
    const std::size_t axis = spec.order.empty() ? place : spec.order[place];
    if (place + 1 < rank) {
      stride = ceil_div(stride, alignment) * alignment;
      // Kernels such as vLLM's take one stride for the heads inside every tensor's tokens.
      const bool is_shared = place + 2 == rank && spec.axes[axis] == "head";
      if (spacing == Spacing::padded) stride += (is_shared ? 1 : extra) * step;
      if (spacing == Spacing::fused && place == token_place) stride = (2 * stride) + (extra * step);
    }
    strides[axis] = stride;
    stride *= spec.shape[axis];
  }
  return strides;
}

void put_results_in_place(const Layout& layout, Signature& signature) {
  for (const TensorSpec& input : signature.inputs) {
    if (!contains(layout.inplace, input.name) ||
        contains(signature.outputs, input.name, &TensorSpec::overwrites)) {
      continue;
    }
    const auto output = std::ranges::find_if(signature.outputs, [&](const TensorSpec& spec) {
      return spec.overwrites.empty() && spec.sizes == input.sizes && spec.dtype == input.dtype;
    });
    if (output == signature.outputs.end()) {
      throw UsageError(
          fmt::format("inplace names {}, but no result has its shape and dtype", input.name));
    }
    output->overwrites = input.name;
  }
}

Signature with_far_tensor(Signature signature, const Case& c) {
  if (c.far.empty()) return signature;
  TensorSpec* spec = find_named(signature.inputs, c.far);
  if (spec == nullptr) spec = find_named(signature.outputs, c.far);
  if (spec == nullptr || !can_be_far(*spec))
    throw UsageError(fmt::format(
        "far={} must name a tensor whose outermost axis has a size from 3 to 256", c.far));
  const std::size_t axis = spec->order.empty() ? 0 : spec->order[0];
  spec->own_strides = spec->strides();
  spec->own_strides[axis] = (ceil_div(far_offset, spec->shape[axis] - 1) / 256 + 1) * 256 +
                            ceil_div(spec->own_strides[axis], 256) * 256;
  spec->far_axis = axis;
  return signature;
}

}  // namespace

bool can_be_far(const TensorSpec& spec) {
  const Index size = spec.shape[spec.order.empty() ? 0 : spec.order[0]];
  return is_main(spec) && spec.overwrites.empty() && size >= 3 && size <= 256;
}

bool Layout::is_strided(const TensorSpec& spec, const Signature& signature) const {
  return contains(strided, spec.name) ||
         (contains(strided, "true") && is_main(spec) &&
          !contains(signature.outputs, spec.name, &TensorSpec::name));
}

bool Layout::is_stated() const {
  return !axes.empty() || !strided.empty() || !inplace.empty() || alignment != 0;
}

std::vector<std::size_t> Layout::order_of(const TensorSpec& spec) const {
  std::vector<std::size_t> order(spec.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (spec.sizes.empty()) return order;
  const Range* stated = find_named(axes, spec.name);
  if (stated == nullptr) {
    stated = find_named(axes, "");
    if (stated == nullptr || !has_axes(spec, stated->values)) return order;
  }
  // The axes that are named trade places; any other stays where it is.
  std::vector<std::size_t> named;
  for (const std::string& name : stated->values) {
    const std::optional<std::size_t> axis = find_axis(spec, name);
    if (!axis && name == "batch") continue;  // an option adds it
    if (!axis || contains(named, *axis)) {
      throw UsageError(fmt::format("the axes of {} are {}; '{}' is no order of them", spec.name,
                                   fmt::join(spec.sizes, " "), fmt::join(stated->values, " ")));
    }
    named.push_back(*axis);
  }
  std::vector<std::size_t> places = named;
  std::ranges::sort(places);
  for (std::size_t i = 0; i < named.size(); ++i) order[places[i]] = named[i];
  return order;
}

Signature Layout::arrange(Signature signature, const Case& c) const {
  if (!is_stated()) return with_far_tensor(std::move(signature), c);
  put_results_in_place(*this, signature);
  const auto spacing =
      static_cast<Spacing>(hash_text(to_text({c.op, c.path, c.settings, c.inputs})) % 3);
  Index extra = 0;
  for (TensorSpec* spec : all_of(signature)) {
    if (const std::vector<std::size_t> order = order_of(*spec); !std::ranges::is_sorted(order)) {
      if (!spec->order.empty()) {
        throw UsageError(
            fmt::format("both axes and an option set the order of {}; state only one", spec->name));
      }
      spec->order = order;
    }
    const auto width = static_cast<Index>(size_of(spec->dtype));
    const Index elements = ceil_div(step(), width);
    const bool spaced = is_strided(*spec, signature);
    if (spaced) {
      spec->own_strides =
          spaced_strides(*spec, spacing, elements, ++extra, alignment == 0 ? 1 : elements);
    }
    // No more aligned than was asked for.
    if ((spaced || alignment != 0) && spacing != Spacing::tight) spec->offset = elements * width;
  }
  return with_far_tensor(std::move(signature), c);
}

Sweep Layout::multiples(const Signature& signature) const {
  Sweep sizes;
  for (const auto* side : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *side) {
      if (alignment == 0 || !is_main(spec) || spec.sizes.empty() || !spec.overwrites.empty() ||
          is_strided(spec, signature)) {
        continue;
      }
      const std::size_t innermost = (spec.order.empty() ? order_of(spec) : spec.order).back();
      sizes.push_back({spec.sizes[innermost],
                       {},
                       ceil_div(alignment, static_cast<Index>(size_of(spec.dtype)))});
    }
  }
  return sizes;
}

void Layout::require_known(const std::vector<Signature>& signatures) const {
  std::vector<std::string_view> tensors;
  std::vector<std::string_view> inputs;
  const Range* of_all = find_named(axes, "");
  bool applies = of_all == nullptr;
  for (const Signature& signature : signatures) {
    for (const auto* side : {&signature.inputs, &signature.outputs}) {
      for (const TensorSpec& spec : *side) {
        if (!contains(tensors, spec.name)) tensors.emplace_back(spec.name);
        if (side == &signature.inputs && !contains(inputs, spec.name))
          inputs.emplace_back(spec.name);
        applies = applies || has_axes(spec, of_all->values);
      }
    }
  }
  if (!applies) {
    const TensorSpec& first = signatures[0].inputs[0];
    throw UsageError(fmt::format("no tensor has the axes '{}'; those of {} are {}",
                                 fmt::join(of_all->values, " "), first.name,
                                 fmt::join(first.sizes, " ")));
  }
  for (const Range& range : axes) {
    if (!range.name.empty()) choose("tensor in axes", range.name, tensors);
  }
  for (const std::string& name : strided) {
    if (name != "true") choose("tensor in strided", name, tensors);
  }
  for (const std::string& name : inplace) choose("input in inplace", name, inputs);
}

}  // namespace opdiff
