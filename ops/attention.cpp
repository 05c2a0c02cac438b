#include <opdiff/ops/attention.h>

#include <opdiff/ops/attention_storage.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace opdiff {
namespace {

std::vector<std::string_view> causal_names() { return {"none", "top_left", "bottom_right"}; }

}  // namespace

std::string_view name_of(Causal causal) { return causal_names()[static_cast<std::size_t>(causal)]; }

double Attention::resolved_scale() const {
  return scale.value_or(1 / std::sqrt(static_cast<double>(dim)));
}

double Attention::lse_factor() const { return lse_base == LogBase::two ? std::numbers::log2e : 1; }

Index Attention::own_key(const Sequence& sequence, Index query) const {
  return query + (causal == Causal::top_left ? 0 : sequence.kv_len - sequence.q_len);
}

KeyRange Attention::visible_keys(const Sequence& sequence, Index query) const {
  if (causal == Causal::none) return {0, sequence.kv_len};
  const Index end = own_key(sequence, query) + 1;
  const Index first = window ? end - *window : 0;
  return {std::clamp<Index>(first, 0, sequence.kv_len), std::clamp<Index>(end, 0, sequence.kv_len)};
}

std::vector<Field> Attention::fields() {
  return {
      size_field("batch", batch),
      size_field("heads", heads),
      size_field("q_len", q_len),
      size_field("kv_len", kv_len),
      size_field("dim", dim),
      shown_by_inputs(field("kv_groups", kv_groups, 1, "query heads per KV head")),
      choice_field("causal", causal, causal_names(), "the corner that the diagonal starts from"),
      field("window", window, "keys seen, the query's own included; needs causal"),
      field("scale", scale, "of the scores, if not 1/sqrt(dim)"),
      field("softcap", softcap, "a score s becomes softcap * tanh(s / softcap)"),
      shown_by_inputs(adding(
          {"alibi_slopes"},
          field("alibi", alibi, "adds fp32 alibi_slopes[heads]; a score loses slope * distance"))),
      shown_by_inputs(
          adding({"sinks"}, field("sinks", sinks, "adds fp32 sinks[heads], scores with no value"))),
      field("lse", lse, "adds the fp32 result lse[batch, heads, q_len]"),
      choice_field("lse_base", lse_base, {"e", "2"}, "of its logarithm"),
      shown_by_inputs(adding(
          {"cu_seqlens_q", "cu_seqlens_k"},
          field("varlen", varlen,
                "packs sequences as [len, heads, dim]; adds cu_seqlens_q and cu_seqlens_k"))),
      shown_by_inputs(
          adding({"kv_lens", "block_table"},
                 field("page_size", page_size,
                       "k, v are [pages, kv_heads, page_size, dim]; adds kv_lens, block_table"))),
      shown_by_inputs(field("pages", pages, "in the cache, if not one more than the tables name")),
      for_any_kernel(choice_field("unused_slots", unused_slots, {"nan", "finite"},
                                  "what the cache holds outside the sequences")),
      shown_by_inputs(field("v_dim", v_dim, "channels of v and out, if not dim")),
      shown_by_inputs(
          adding({"q_scale", "k_scale", "v_scale"},
                 choice_field("scaling", scaling, {"none", "tensor"},
                              "adds fp32 q_scale, k_scale and v_scale [1], for those in 8 bits"))),
      shown_by_inputs(field("kv_dtype", kv_dtype, "of k and v, beside a 16-bit q", fp8_formats())),
      field("out_dtype", out_dtype, "of out, if not the path's",
            {DType::fp32, DType::bf16, DType::fp16, DType::e4m3fn}),
      shown_by_inputs(
          choice_field("layout", layout, {"bhld", "blhd"}, "order in memory; l is the length")),
      shown_by_inputs(
          field("pad", pad, 0, "strides of q, k, v, out grow by 1, 2, 3, 4 times this")),
  };
}

void Attention::validate(const Path& path) const {
  if (out_dtype == DType::e4m3fn && !path.is_fp8()) {
    throw UsageError(
        fmt::format("attention needs an fp8 path for out_dtype=e4m3fn, not {}", path.name));
  }
  if (heads % kv_groups != 0) {
    throw UsageError(fmt::format("attention needs heads to be a multiple of kv_groups={}, not {}",
                                 kv_groups, heads));
  }
  if (window && causal == Causal::none) {
    throw UsageError(fmt::format(
        "attention needs causal=top_left or causal=bottom_right for window={}", *window));
  }
  if (softcap && *softcap <= 0)
    throw UsageError(fmt::format("attention needs a softcap above 0, not {}", *softcap));
  if (kv_dtype && size_of(path.storage) != 2)
    throw UsageError(
        fmt::format("attention needs a 16-bit path for a kv_dtype, not {}", path.name));
  if (scaling != Scaling::none && !kv_dtype && !path.is_fp8())
    throw UsageError("attention needs an fp8 path or a kv_dtype for scaling=tensor");
  if (scale && *scale <= 0) {
    throw UsageError(fmt::format("attention needs a scale above 0, not {}", *scale));
  }
}

Signature Attention::signature(const Path& path) const {
  const auto tensor = [&](std::string tensor_name, DType dtype, Index place) {
    const bool of_keys = tensor_name == "k" || tensor_name == "v";
    const bool own_width = v_dim && (tensor_name == "v" || tensor_name == "out");
    TensorSpec spec{std::move(tensor_name),
                    dtype,
                    {batch, of_keys ? kv_heads() : heads, of_keys ? kv_len : q_len,
                     own_width ? value_dim() : dim},
                    {"batch", "head", of_keys ? "key" : "query", "channel"},
                    {"batch", of_keys ? "kv_heads" : "heads", of_keys ? "kv_len" : "q_len",
                     own_width ? "v_dim" : "dim"}};
    spec.padding = place * pad;
    if (of_keys && page_size) {
      spec.shape = {all_pages(), kv_heads(), *page_size, spec.shape[3]};
      spec.axes = {"page", "head", "slot", "channel"};
      spec.sizes = {"pages", "kv_heads", "page_size", spec.sizes[3]};
      spec.aliases = {"batch", "", "len", ""};
    } else if (varlen) {
      spec.shape = {spec.shape[2], spec.shape[1], spec.shape[3]};
      spec.axes = {spec.axes[2], "head", "channel"};
      spec.sizes = {spec.sizes[2], spec.sizes[1], spec.sizes[3]};
      return spec;
    }
    if (layout == HeadLayout::blhd) spec.order = {0, 2, 1, 3};
    return spec;
  };
  const DType of_kv = kv_dtype.value_or(path.storage);
  Signature result{{tensor("q", path.storage, 1), tensor("k", of_kv, 2), tensor("v", of_kv, 3)},
                   {tensor("out", out_dtype.value_or(path.result), 4)}};
  const auto add = [&](bool present, const char* input, DType dtype, const Shape& shape,
                       const std::vector<std::string>& sizes) {
    if (present) result.inputs.push_back(auxiliary_spec(input, dtype, shape, sizes));
  };
  add(varlen, "cu_seqlens_q", DType::int32, {batch + 1}, {"boundary"});
  add(varlen && !page_size, "cu_seqlens_k", DType::int32, {batch + 1}, {"boundary"});
  add(page_size.has_value(), "kv_lens", DType::int32, {batch}, {"batch"});
  add(page_size.has_value(), "block_table", DType::int32, {batch, pages_each()},
      {"batch", "entry"});
  add(alibi, "alibi_slopes", DType::fp32, {heads}, {"heads"});
  add(sinks, "sinks", DType::fp32, {heads}, {"heads"});
  add(scaling != Scaling::none && path.is_fp8(), "q_scale", DType::fp32, {1}, {"scale"});
  add(scaling != Scaling::none, "k_scale", DType::fp32, {1}, {"scale"});
  add(scaling != Scaling::none, "v_scale", DType::fp32, {1}, {"scale"});
  if (lse) {
    result.outputs.push_back(
        varlen ? auxiliary_spec("lse", DType::fp32, {heads, q_len}, {"heads", "q_len"})
               : auxiliary_spec("lse", DType::fp32, {batch, heads, q_len},
                                {"batch", "heads", "q_len"}));
    result.outputs.back().axes = {"head", "query"};
    if (!varlen) result.outputs.back().axes = {"batch", "head", "query"};
  }
  return result;
}

void Attention::infer(const Tensors& inputs, std::size_t results) {
  const Tensor& q = inputs["q"];
  const Tensor& k = inputs["k"];
  const Tensor& v = inputs["v"];
  if (const Tensor* boundaries = inputs.find("cu_seqlens_q")) {
    varlen = true;
    batch = std::max<Index>(1, boundaries->size() - 1);
  }
  const Tensor* table = inputs.find("block_table");
  if (table != nullptr && table->rank() == 2 && k.rank() == 4) {
    pages = k.shape[0];
    page_size = k.shape[2];
    kv_len = table->shape[1] * k.shape[2];
  }
  if (q.rank() == (varlen ? 3 : 4) && k.rank() >= q.rank() && v.rank() == k.rank()) {
    kv_groups = std::max<Index>(1, q.shape[1] / k.shape[1]);
    if (v.shape.back() != k.shape.back()) v_dim = v.shape.back();
  }
  if (size_of(k.dtype) == 1 && size_of(q.dtype) == 2) kv_dtype = k.dtype;
  if (inputs.find("k_scale") != nullptr) scaling = Scaling::tensor;
  alibi = inputs.find("alibi_slopes") != nullptr;
  sinks = inputs.find("sinks") != nullptr;
  lse = results == 2;
}

void Attention::resolve(Arguments& arguments) const {
  std::ranges::find(arguments.all, "scale", &Argument::name)->value = resolved_scale();
  arguments.all.push_back({"kv_heads", kv_heads(), true});
}

void Attention::count(const Tensors& inputs, Work& work) const {
  // The two matrix products, over the keys that the mask leaves.
  Index pairs = 0;
  Index keys = 0;
  for (const Sequence& sequence : sequences_of(*this, inputs)) {
    for (Index query = 0; query < sequence.q_len; ++query)
      pairs += std::max<Index>(visible_keys(sequence, query).size(), 0);
    keys += sequence.kv_len;
  }
  work.operations = 2 * static_cast<double>(pairs * heads * (dim + value_dim()));
  if (!page_size) return;
  const double unused =
      1 - (static_cast<double>(keys) / static_cast<double>(all_pages() * *page_size));
  work.bytes -=
      std::max(unused, 0.0) * static_cast<double>(inputs["k"].bytes() + inputs["v"].bytes());
}

}  // namespace opdiff
