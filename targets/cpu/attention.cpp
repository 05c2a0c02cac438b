#include <opdiff/targets/cpu/kernels.h>

#include <opdiff/core/threads.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace opdiff::cpu {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
constexpr Index tile_queries = 256;
constexpr Index tile_keys = 128;

/// One sequence, with each tensor as [heads, length, channels].
struct Own {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor out;
  Tensor lse;
};

float scalar(const Tensors& inputs, const char* name, Index index, float otherwise) {
  const Tensor* tensor = inputs.find(name);
  return tensor == nullptr ? otherwise : load(tensor->slice(0, index, 1))[0];
}

Index integer(const Tensor& tensor, Index index) { return *tensor[index].as<const std::int32_t>(); }

Tensor from_pages(const Call<Attention>& call, const Tensor& cache, Index batch) {
  const Index length = integer(call.inputs["kv_lens"], batch);
  const Tensor keys = Tensor::empty(cache.dtype, {length, cache.shape[1], cache.shape[3]});
  for (Index key = 0; key < length; ++key) {
    const Index page = integer(call.inputs["block_table"][batch], key / cache.shape[2]);
    copy_elements(cache[page].swap_axes(0, 1)[key % cache.shape[2]], keys[key]);
  }
  return keys.swap_axes(0, 1);
}

Own sequence_of(const Call<Attention>& call, Index batch) {
  const auto part = [&](const Tensor& all, const char* boundaries) {
    if (!call.op.varlen) return all[batch];
    const Index first = integer(call.inputs[boundaries], batch);
    return (all.rank() == 3 ? all.swap_axes(0, 1) : all)
        .slice(1, first, integer(call.inputs[boundaries], batch + 1) - first);
  };
  const auto keys = [&](const char* name) {
    return call.op.page_size ? from_pages(call, call.inputs[name], batch)
                             : part(call.inputs[name], "cu_seqlens_k");
  };
  return {part(call.inputs["q"], "cu_seqlens_q"), keys("k"), keys("v"),
          part(call.outputs["out"], "cu_seqlens_q"),
          call.op.lse ? part(call.outputs["lse"], "cu_seqlens_q") : Tensor()};
}

/// How far a key lies behind the query's own.
Index distance(const Attention& attention, const Own& own, Index query, Index key) {
  const bool from_the_end = attention.causal != Causal::top_left;
  return from_the_end ? (own.k.shape[1] - key) - (own.q.shape[1] - query) : query - key;
}

/// Whether any key is seen whose distance is from `nearest` to `farthest`.
bool sees(const Attention& attention, Index nearest, Index farthest) {
  return attention.causal == Causal::none ||
         (farthest >= 0 && nearest < attention.window.value_or(largest_size));
}

/// Some queries of one head, by online softmax over tiles of keys.
void attend(const Call<Attention>& call, const Own& own, Index head, Index first_query,
            Index queries) {
  const Attention& attention = call.op;
  const Machine& machine = call.machine;
  const Index dim = attention.dim;
  const Index width = own.v.shape[2];
  const Index kv_head = head * own.k.shape[0] / attention.heads;
  const float scale = (attention.scale ? static_cast<float>(*attention.scale)
                                       : 1 / std::sqrt(static_cast<float>(dim))) *
                      scalar(call.inputs, "q_scale", 0, 1) * scalar(call.inputs, "k_scale", 0, 1);
  const auto cap = static_cast<float>(attention.softcap.value_or(0));
  const float slope = scalar(call.inputs, "alibi_slopes", head, 0);
  const auto score = [&](float product, Index behind) {
    if (!sees(attention, behind, behind)) return minus_infinity;
    return (cap > 0 ? cap * std::tanh(product * scale / cap) : product * scale) -
           (slope * static_cast<float>(std::abs(behind)));
  };
  const auto mine = [&](const Tensor& tensor) {
    return tensor[head].slice(0, first_query, queries);
  };

  const Floats q = rounded(machine.operand, load(mine(own.q)));
  Floats out(queries * width);
  Floats top(queries, scalar(call.inputs, "sinks", head, minus_infinity));
  Floats sum(queries, attention.sinks ? 1 : 0);
  for (Index first = 0; first < own.k.shape[1]; first += tile_keys) {
    const Index keys = std::min(tile_keys, own.k.shape[1] - first);
    const Index corner = distance(attention, own, first_query, first);
    if (!sees(attention, corner - keys + 1, corner + queries - 1)) continue;
    const auto tile = [&](const Tensor& all) { return all[kv_head].slice(0, first, keys); };
    Floats p(queries * keys);
    machine.multiply_add(queries, keys, dim, q.data(),
                         rounded(machine.operand, load(tile(own.k).swap_axes(0, 1))).data(),
                         p.data());
    for (Index i = 0; i < queries; ++i) {
      float* row = &p[i * keys];
      float new_top = top[i];
      for (Index j = 0; j < keys; ++j) {
        row[j] = score(row[j], corner + i - j);
        new_top = std::max(new_top, row[j]);
      }
      if (new_top > top[i]) {
        const float correction = std::exp(top[i] - new_top);
        sum[i] *= correction;
        for (Index d = 0; d < width; ++d) out[(i * width) + d] *= correction;
        top[i] = new_top;
      }
      for (Index j = 0; j < keys; ++j) {
        row[j] = row[j] == minus_infinity ? 0 : std::exp(row[j] - new_top);
        sum[i] += row[j];
      }
    }
    if (call.path.admits(Shortcut::intermediates)) p = rounded(machine.operand, std::move(p));
    machine.multiply_add(queries, width, keys, p.data(),
                         rounded(machine.operand, load(tile(own.v))).data(), out.data());
  }

  const float v_scale = scalar(call.inputs, "v_scale", 0, 1);
  for (Index i = 0; i < queries; ++i) {
    for (Index d = 0; d < width && sum[i] > 0; ++d)
      out[(i * width) + d] = out[(i * width) + d] / sum[i] * v_scale;
    top[i] += std::log(sum[i]);
    if (attention.lse_base == Attention::LogBase::two) top[i] /= std::numbers::ln2_v<float>;
  }
  store(out, mine(own.out));
  if (attention.lse) store(top, mine(own.lse));
}

}  // namespace

void compute(const Call<Attention>& call) {
  parallel_for(call.op.batch, [&](Index batch) {
    const Own own = sequence_of(call, batch);
    parallel_for(call.op.heads, [&](Index head) {
      parallel_ranges(own.q.shape[1], tile_queries,
                      [&](Index first, Index count) { attend(call, own, head, first, count); });
    });
  });
}

}  // namespace opdiff::cpu
