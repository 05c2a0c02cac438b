#include <opdiff/targets/variants/flash.h>

#include <opdiff/core/threads.h>

#include <algorithm>

namespace opdiff::variants {
namespace {

using cpu::Floats;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// The queries of one head, over some of the keys.
struct Partial {
  Floats out;
  Floats top;
  Floats sum;
};

class Head {
 public:
  Head(const cpu::Call<Attention>& call, const FlashSteps& steps, Index batch, Index head)
      : call_(call),
        op_(call.op),
        steps_(steps),
        q_(cpu::rounded(call.machine.operand, cpu::load(call.inputs["q"][batch][head]))),
        k_(call.inputs["k"][batch][head / op_.kv_groups]),
        v_(call.inputs["v"][batch][head / op_.kv_groups]),
        width_(v_.shape[1]),
        sink_(op_.sinks ? cpu::load(call.inputs["sinks"])[head] : minus_infinity) {}

  /// `out` is divided by `sum`, and `top` is the LSE.
  [[nodiscard]] Partial whole() const {
    const Index tiles = ceil_div(op_.kv_len, steps_.tile);
    const Index each = ceil_div(tiles, steps_.splits);
    Partial all = split(0, std::min(each, tiles));
    for (Index first = each; first < tiles; first += each) {
      const Partial next = split(first, std::min(first + each, tiles));
      for (Index i = 0; i < op_.q_len; ++i) {
        const float top = std::max(all.top[i], next.top[i]);
        if (top == minus_infinity) continue;
        const float old_weight = std::exp(all.top[i] - top);
        const float new_weight = std::exp(next.top[i] - top);
        for (Index d = i * width_; d < (i + 1) * width_; ++d)
          all.out[d] =
              (old_weight * all.out[d] + new_weight * next.out[d]) / (old_weight + new_weight);
        all.top[i] = top + std::log(old_weight + new_weight);
      }
    }
    return all;
  }

 private:
  [[nodiscard]] Partial split(Index first_tile, Index end_tile) const {
    const bool has_sink = op_.sinks && (first_tile == 0 || steps_.sink_in_each_split);
    Partial own{Floats(op_.q_len * width_),
                Floats(op_.q_len, has_sink ? sink_ : steps_.first_maximum),
                Floats(op_.q_len, has_sink ? 1 : 0)};
    for (Index i = first_tile; i < end_tile; ++i)
      add_tile((steps_.backwards ? first_tile + end_tile - 1 - i : i) * steps_.tile, own);
    for (Index i = 0; i < op_.q_len; ++i) {
      for (Index d = i * width_; d < (i + 1) * width_ && own.sum[i] > 0; ++d)
        own.out[d] = steps_.divide(own.out[d], own.sum[i]);
      own.top[i] += std::log(own.sum[i]);
    }
    if (steps_.splits > 1) own.out = cpu::rounded({steps_.of_partials}, std::move(own.out));
    return own;
  }

  void add_tile(Index first, Partial& own) const {
    const cpu::Machine& machine = call_.machine;
    const Index keys = std::min(steps_.tile, op_.kv_len - first);
    const auto scale = static_cast<float>(op_.scale.value_or(1 / std::sqrt(op_.dim)));
    const Index shift = op_.causal == Causal::top_left ? 0 : op_.kv_len - op_.q_len;
    Floats p(op_.q_len * keys);
    machine.multiply_add(
        op_.q_len, keys, op_.dim, q_.data(),
        cpu::rounded(machine.operand, cpu::load(k_.slice(0, first, keys).swap_axes(0, 1))).data(),
        p.data());
    p = cpu::rounded({steps_.of_scores}, std::move(p));
    for (Index i = 0; i < op_.q_len; ++i) {
      float* row = &p[i * keys];
      for (Index j = 0; j < keys; ++j) {
        const Index behind = i + shift - first - j;
        row[j] = steps_.score ? steps_.score(op_, row[j] * scale, behind, first + j)
                              : usual_score(op_, row[j] * scale, behind, first + j);
      }
      if (const float top = *std::max_element(row, row + keys); top > own.top[i] + steps_.lazy) {
        const float correction = steps_.exp(in(steps_.of_maximum, own.top[i]) - top);
        if (steps_.rescales_sum) own.sum[i] *= correction;
        for (Index d = i * width_; d < (i + 1) * width_ && steps_.rescales_output; ++d)
          own.out[d] *= correction;
        own.top[i] = top;
      }
      for (Index j = 0; j < keys; ++j)
        own.sum[i] += row[j] = row[j] == minus_infinity ? 0 : steps_.exp(row[j] - own.top[i]);
    }
    const Conversion usual =
        call_.path.admits(Shortcut::intermediates) ? machine.operand : Conversion{DType::fp32};
    p = cpu::rounded(steps_.of_probabilities ? Conversion{*steps_.of_probabilities} : usual,
                     std::move(p));
    machine.multiply_add(op_.q_len, width_, keys, p.data(),
                         cpu::rounded(machine.operand, cpu::load(v_.slice(0, first, keys))).data(),
                         own.out.data());
    if (steps_.of_output) own.out = cpu::rounded(*steps_.of_output, std::move(own.out));
  }

  const cpu::Call<Attention>& call_;
  const Attention& op_;
  const FlashSteps& steps_;
  Floats q_;
  Tensor k_;
  Tensor v_;
  Index width_;
  float sink_;
};

}  // namespace

float usual_score(const Attention& attention, float score, Index behind, Index /*key*/) {
  if (attention.causal != Causal::none &&
      (behind < 0 || behind >= attention.window.value_or(largest_size)))
    return minus_infinity;
  const auto cap = static_cast<float>(attention.softcap.value_or(0));
  return cap > 0 ? cap * std::tanh(score / cap) : score;
}

void flash(const cpu::Call<Attention>& call, const FlashSteps& steps) {
  parallel_for(call.op.batch * call.op.heads, [&](Index i) {
    const auto [batch, head] = std::pair(i / call.op.heads, i % call.op.heads);
    const Partial result = Head(call, steps, batch, head).whole();
    cpu::store(result.out, call.outputs["out"][batch][head]);
    if (call.op.lse) cpu::store(result.top, call.outputs["lse"][batch][head]);
  });
}

}  // namespace opdiff::variants
