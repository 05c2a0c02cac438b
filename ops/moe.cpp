#include <opdiff/ops/moe.h>

#include <opdiff/core/values.h>

#include <fmt/format.h>

namespace opdiff {
namespace {

Field unrouted_field(bool& unrouted) {
  return for_any_kernel(field("unrouted", unrouted, "some slots hold -1, for no expert"));
}

}  // namespace

std::vector<Field> MoeRoute::fields() {
  return {size_field("tokens", tokens),
          size_field("experts", experts),
          field("top_k", top_k, 1, "experts for each token"),
          choice_field("scoring", scoring, {"softmax", "sigmoid"}, "turns logits into scores"),
          field("renormalize", renormalize, "a token's weights are divided by their sum"),
          field("scale", scale, "multiplies the weights last"),
          shown_by_inputs(adding(
              {"bias"},
              field("bias", bias, "adds fp32 bias[experts] to the scores, for the choice alone"))),
          field("groups", groups, 1, "equal runs of experts"),
          field("top_groups", top_groups, "groups that a token chooses from, if not all"),
          choice_field("group_score", group_score, {"max", "top2"},
                       "a group's best score, or the sum of its best two"),
          field("out_dtype", out_dtype, "of the weights, if not fp32"),
          padding_field(pad)};
}

void MoeRoute::validate(const Path& /*path*/) const {
  if (experts % groups != 0)
    throw UsageError(fmt::format("moe_route needs experts to be a multiple of groups={}, not {}",
                                 groups, experts));
  if (kept_groups() > groups)
    throw UsageError(fmt::format("moe_route needs top_groups from 1 to groups={}, not {}", groups,
                                 kept_groups()));
  const Index choices = kept_groups() * (experts / groups);
  if (top_k > choices)
    throw UsageError(fmt::format("moe_route cannot pick top_k={} of {} experts", top_k, choices));
  if (group_score == GroupScore::top2 && experts == groups)
    throw UsageError("moe_route needs two experts in a group for group_score=top2");
  if (scale == 0) throw UsageError("moe_route needs a scale other than 0");
}

Signature MoeRoute::signature(const Path& path) const {
  Signature result{
      {tensor_spec("logits", path.storage, {tokens, experts}, {"tokens", "experts"}, pad)},
      {auxiliary_spec("weights", out_dtype.value_or(DType::fp32), {tokens, top_k},
                      {"tokens", "top_k"}),
       auxiliary_spec("ids", DType::int32, {tokens, top_k}, {"tokens", "top_k"})}};
  if (bias) result.inputs.push_back(auxiliary_spec("bias", DType::fp32, {experts}, {"experts"}));
  return result;
}

void MoeRoute::infer(const Tensors& inputs, std::size_t /*results*/) {
  bias = inputs.find("bias") != nullptr;
}

MoeDispatch::Ranges MoeDispatch::ranges(const Tensor& ids) const {
  Ranges result{{0}, std::vector<Index>(experts)};
  for (const double id : read_values(ids)) {
    if (id < -1 || id >= static_cast<double>(experts))
      throw UsageError(fmt::format("with experts={}, ids run from -1 to {}, and one is {}", experts,
                                   experts - 1, id));
    if (id >= 0) ++result.counts[static_cast<Index>(id)];
  }
  for (const Index count : result.counts)
    result.offsets.push_back(result.offsets.back() +
                             (ceil_div(count, expert_alignment) * expert_alignment));
  return result;
}

std::vector<Field> MoeDispatch::fields() {
  return {size_field("tokens", tokens),
          size_field("top_k", top_k),
          size_field("n", n),
          field("experts", experts, 1, "how many there are"),
          field("expert_alignment", expert_alignment, 1,
                "each expert's rows start at a multiple of this"),
          choice_field("padding", padding, {"zero", "any"}, "what the unused rows of y hold"),
          field("stable", stable, "an expert's rows are in the order of the tokens"),
          unrouted_field(unrouted),
          padding_field(pad)};
}

Signature MoeDispatch::signature(const Path& path) const {
  const auto per_slot = [&](const char* tensor) {
    return auxiliary_spec(tensor, DType::int32, {tokens, top_k}, {"tokens", "top_k"});
  };
  return {{tensor_spec("x", path.storage, {tokens, n}, {"tokens", "n"}, pad), per_slot("ids")},
          {tensor_spec("y", path.storage, {slots(), n}, {"slots", "n"}, 2 * pad), per_slot("rows"),
           auxiliary_spec("offsets", DType::int32, {experts + 1}, {"boundary"}),
           auxiliary_spec("counts", DType::int32, {experts}, {"experts"})}};
}

void MoeDispatch::resolve(Arguments& arguments) const {
  arguments.all.push_back({"slots", slots(), true});
}

void MoeDispatch::blank(const Tensors& inputs, const Tensors& outputs) const {
  if (padding == Padding::zero) return;
  const auto [offsets, counts] = ranges(inputs["ids"]);
  for (Index e = 0; e < experts; ++e) {
    const Index first = offsets[e] + counts[e];
    clear(outputs["y"].slice(0, first, (e + 1 == experts ? slots() : offsets[e + 1]) - first));
  }
}

std::vector<Field> MoeCombine::fields() {
  return {size_field("tokens", tokens),
          size_field("top_k", top_k),
          size_field("n", n),
          size_field("slots", slots),
          field("scale", scale, "multiplies the sum"),
          unrouted_field(unrouted),
          shown_by_inputs(field("weight_dtype", weight_dtype, "of the weights, if not fp32")),
          padding_field(pad)};
}

void MoeCombine::validate(const Path& /*path*/) const {
  if (scale == 0) throw UsageError("moe_combine needs a scale other than 0");
}

Signature MoeCombine::signature(const Path& path) const {
  return {{tensor_spec("x", path.storage, {slots, n}, {"slots", "n"}, pad),
           auxiliary_spec("rows", DType::int32, {tokens, top_k}, {"tokens", "top_k"}),
           auxiliary_spec("weights", weight_dtype.value_or(DType::fp32), {tokens, top_k},
                          {"tokens", "top_k"})},
          {tensor_spec("y", path.storage, {tokens, n}, {"tokens", "n"}, 2 * pad)}};
}

void MoeCombine::infer(const Tensors& inputs, std::size_t /*results*/) {
  if (inputs["weights"].dtype != DType::fp32) weight_dtype = inputs["weights"].dtype;
}

void MoeRoute::count(const Tensors& /*inputs*/, Work& work) const {
  work.operations = (scoring == Scoring::softmax ? 5 : 1) * static_cast<double>(tokens * experts);
}

void MoeCombine::count(const Tensors& /*inputs*/, Work& work) const {
  work.operations = 2 * static_cast<double>(tokens * top_k * n);
}

}  // namespace opdiff
