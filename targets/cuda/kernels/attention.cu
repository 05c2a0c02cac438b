#include <opdiff/targets/cuda/kernels/kernels.h>
#include <opdiff/targets/cuda/kernels/view.cuh>

#include <array>
#include <cmath>

namespace opdiff::cuda {
namespace {

constexpr int tile_keys = 16;
constexpr int tile_channels = 128;

struct Arguments {
  View q, k, v, out, lse;  ///< lse may have no data
  Index batch, heads, group, q_len, kv_len, dim;
  /// A query sees the keys from its index plus `lowest` to its index plus `highest`.
  Index lowest, highest;
  float scale;
};

/// A thread gives one tile of channels of one query, by online softmax over tiles of keys.
template <class Element>
struct AttentionBody : Arguments {
  OPDIFF_SHARED Index threads() const {
    return batch * heads * ceil_div(dim, tile_channels) * q_len;
  }

  OPDIFF_SHARED float score(const Element* query, const Element* key) const {
    float sum = 0;
    for (Index d = 0; d < dim; ++d)
      sum += static_cast<float>(query[d]) * static_cast<float>(key[d]);
    return sum * scale;
  }

  OPDIFF_SHARED void operator()(Index thread) const {
    if (thread >= threads()) return;
    const Index tiles = ceil_div(dim, tile_channels);
    const Index query = thread % q_len;
    const Index first_channel = thread / q_len % tiles * tile_channels;
    const Index head = thread / q_len / tiles % heads;
    const Index item = thread / q_len / tiles / heads;
    const Index channels =
        dim - first_channel < tile_channels ? dim - first_channel : tile_channels;
    const Index end = query + highest < kv_len ? query + highest + 1 : kv_len;

    std::array<float, tile_channels> sums{};
    float top = -INFINITY;
    float total = 0;
    for (Index first = query + lowest > 0 ? query + lowest : 0; first < end; first += tile_keys) {
      const Index keys = end - first < tile_keys ? end - first : tile_keys;
      std::array<float, tile_keys> scores;
      float new_top = top;
      for (Index j = 0; j < keys; ++j) {
        scores[j] = score(q.at<Element>(item, head, query, 0),
                          k.at<Element>(item, head / group, first + j, 0));
        new_top = fmaxf(new_top, scores[j]);
      }
      const float correction = expf(top - new_top);
      top = new_top;
      total *= correction;
      for (Index d = 0; d < channels; ++d) sums[d] *= correction;
      for (Index j = 0; j < keys; ++j) {
        const float weight = expf(scores[j] - top);
        const Element* value = v.at<Element>(item, head / group, first + j, first_channel);
        total += weight;
        for (Index d = 0; d < channels; ++d) sums[d] += weight * static_cast<float>(value[d]);
      }
    }
    for (Index d = 0; d < channels; ++d) {
      out.store(item, head, query, first_channel + d, total > 0 ? sums[d] / total : 0);
    }
    if (lse.data != nullptr && first_channel == 0)
      lse.store(0, item, head, query, top + logf(total));
  }
};

}  // namespace

Computed launch(Place place, const Attention& attention, const Path& path, const Tensors& inputs,
                const Tensors& outputs) {
  Index highest = attention.kv_len;
  if (attention.causal == Causal::top_left) highest = 0;
  if (attention.causal == Causal::bottom_right) highest = attention.kv_len - attention.q_len;
  const Arguments arguments{View(inputs["q"]),
                            View(inputs["k"]),
                            View(inputs["v"]),
                            View(outputs["out"]),
                            attention.lse ? View(outputs["lse"]) : View(),
                            attention.batch,
                            attention.heads,
                            attention.kv_groups,
                            attention.q_len,
                            attention.kv_len,
                            attention.dim,
                            attention.window ? highest - *attention.window + 1 : -attention.q_len,
                            highest,
                            static_cast<float>(attention.resolved_scale())};
  with_element(path.storage, [&](auto element) {
    const AttentionBody<decltype(element)> body{arguments};
    launch_grid(place, body.threads(), body);
  });
  return {};
}

}  // namespace opdiff::cuda
