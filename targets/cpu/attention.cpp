#include <opdiff/targets/cpu/kernels.h>

#include <opdiff/core/threads.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace opdiff::cpu {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
constexpr Index tile_keys = 128;

bool sees(const Attention& attention, Index query, Index key) {
  if (attention.causal == Causal::none) return true;
  Index distance = query - key;
  if (attention.causal == Causal::bottom_right) distance += attention.kv_len - attention.q_len;
  return distance >= 0 && (!attention.window || distance < *attention.window);
}

/// One head, by online softmax over tiles of keys.
void attend_head(const Call<Attention>& call, Index batch, Index head) {
  const Attention& attention = call.op;
  const Machine& machine = call.machine;
  const Index queries = attention.q_len;
  const Index dim = attention.dim;
  const Index kv_head = head * call.inputs["k"].shape[1] / attention.heads;
  const float scale = attention.scale ? static_cast<float>(*attention.scale)
                                      : 1 / std::sqrt(static_cast<float>(dim));
  const Floats q = rounded(machine.operand, load(call.inputs["q"][batch][head]));
  Floats out(queries * dim);
  Floats top(queries, minus_infinity);
  Floats sum(queries);

  for (Index first = 0; first < attention.kv_len; first += tile_keys) {
    const Index keys = std::min(tile_keys, attention.kv_len - first);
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
        row[j] = sees(attention, i, first + j) ? row[j] * scale : minus_infinity;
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
  store(out, call.outputs["out"][batch][head]);
  if (attention.lse) store(top, call.outputs["lse"][batch][head]);
}

}  // namespace

void compute(const Call<Attention>& call) {
  const Index heads = call.op.heads;
  parallel_for(call.op.batch * heads, [&](Index i) { attend_head(call, i / heads, i % heads); });
}

}  // namespace opdiff::cpu
