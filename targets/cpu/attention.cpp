#include <opdiff/targets/cpu/kernels.h>

#include <opdiff/core/threads.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace opdiff::cpu {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
constexpr Index tile_queries = 256;
constexpr Index tile_keys = 128;

/// How far a key lies behind the query's own.
Index distance(const Attention& attention, Index query, Index key) {
  const bool from_the_end = attention.causal == Causal::bottom_right;
  return from_the_end ? (attention.kv_len - key) - (attention.q_len - query) : query - key;
}

/// Whether any key is seen whose distance is from `nearest` to `farthest`.
bool sees(const Attention& attention, Index nearest, Index farthest) {
  return attention.causal == Causal::none ||
         (farthest >= 0 && nearest < attention.window.value_or(largest_size));
}

/// Some queries of one head, by online softmax over tiles of keys.
void attend(const Call<Attention>& call, Index batch, Index head, Index first_query,
            Index queries) {
  const Attention& attention = call.op;
  const Machine& machine = call.machine;
  const Index dim = attention.dim;
  const Index kv_head = head * call.inputs["k"].shape[1] / attention.heads;
  const float scale = attention.scale ? static_cast<float>(*attention.scale)
                                      : 1 / std::sqrt(static_cast<float>(dim));
  const auto own = [&](const Tensor& tensor) {
    return tensor[batch][head].slice(0, first_query, queries);
  };
  const Floats q = rounded(machine.operand, load(own(call.inputs["q"])));
  Floats out(queries * dim);
  Floats top(queries, minus_infinity);
  Floats sum(queries);

  for (Index first = 0; first < attention.kv_len; first += tile_keys) {
    const Index keys = std::min(tile_keys, attention.kv_len - first);
    const Index corner = distance(attention, first_query, first);
    if (!sees(attention, corner - keys + 1, corner + queries - 1)) continue;
    const auto tile = [&](const char* name) {
      return call.inputs[name][batch][kv_head].slice(0, first, keys);
    };
    Floats p(queries * keys);
    machine.multiply_add(queries, keys, dim, q.data(),
                         rounded(machine.operand, load(tile("k").swap_axes(0, 1))).data(),
                         p.data());
    for (Index i = 0; i < queries; ++i) {
      float* row = &p[i * keys];
      float new_top = top[i];
      for (Index j = 0; j < keys; ++j) {
        row[j] = sees(attention, corner + i - j, corner + i - j) ? row[j] * scale : minus_infinity;
        new_top = std::max(new_top, row[j]);
      }
      if (new_top > top[i]) {
        const float correction = std::exp(top[i] - new_top);
        sum[i] *= correction;
        for (Index d = 0; d < dim; ++d) out[(i * dim) + d] *= correction;
        top[i] = new_top;
      }
      for (Index j = 0; j < keys; ++j) {
        row[j] = row[j] == minus_infinity ? 0 : std::exp(row[j] - new_top);
        sum[i] += row[j];
      }
    }
    if (call.path.admits(Shortcut::intermediates)) p = rounded(machine.operand, std::move(p));
    machine.multiply_add(queries, dim, keys, p.data(),
                         rounded(machine.operand, load(tile("v"))).data(), out.data());
  }

  for (Index i = 0; i < queries; ++i) {
    for (Index d = 0; d < dim && sum[i] > 0; ++d) out[(i * dim) + d] /= sum[i];
    top[i] += std::log(sum[i]);
  }
  store(out, own(call.outputs["out"]));
  if (attention.lse) store(top, own(call.outputs["lse"]));
}

}  // namespace

void compute(const Call<Attention>& call) {
  const Index heads = call.op.heads;
  parallel_for(call.op.batch * heads, [&](Index i) {
    parallel_ranges(call.op.q_len, tile_queries, [&](Index first, Index count) {
      attend(call, i / heads, i % heads, first, count);
    });
  });
}

}  // namespace opdiff::cpu
