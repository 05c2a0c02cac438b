#include <opdiff/targets/cuda/kernels/kernels.h>
#include <opdiff/targets/cuda/kernels/view.cuh>

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace opdiff::cuda {
namespace {

constexpr int vector_bytes = 16;
/// A thread's sines and cosines serve this many heads, which leaves memory as the limit.
constexpr int heads_per_thread = 8;

struct Arguments {
  View x, y, cos, sin;  ///< the tables have no data if the angles are computed
  const std::int64_t* positions;
  Index tokens, heads, dim, pairs;
  float base;
};

/// A thread rotates `width` pairs, held in two vectors, or copies one vector beyond the pairs.
template <class Element, int width, Pairing pairing>
struct RopeBody : Arguments {
  /// What one access moves. The compiler would split a copy of a struct of 16-bit floats.
  using Chunk = std::conditional_t<width == 1, Element, uint4>;

  OPDIFF_SHARED Index slots() const { return (dim - pairs) / width; }
  OPDIFF_SHARED Index groups() const { return ceil_div(heads, heads_per_thread); }

  OPDIFF_SHARED static Chunk& chunk(const View& view, Index token, Index head, Index channel) {
    return *reinterpret_cast<Chunk*>(view.at<Element>(0, token, head, channel));
  }

  OPDIFF_SHARED static void put(Chunk& place, const Chunk& value) {
#ifdef __CUDA_ARCH__
    __stwb(&place, value);  // a plain store, which the compiler cannot split
#else
    place = value;
#endif
  }

  OPDIFF_SHARED void operator()(Index thread) const {
    const Index token = thread / (slots() * groups());
    if (token >= tokens) return;
    const Index first_head = thread / slots() % groups() * heads_per_thread;
    const Index end_head =
        heads < first_head + heads_per_thread ? heads : first_head + heads_per_thread;
    const Index first_pair = thread % slots() * width;
    if (first_pair >= pairs) {
      for (Index head = first_head; head < end_head; ++head) {
        chunk(y, token, head, pairs + first_pair) = chunk(x, token, head, pairs + first_pair);
      }
      return;
    }

    std::array<float, width> cosines;
    std::array<float, width> sines;
    const std::int64_t position = positions[token];
    for (int i = 0; i < width; ++i) {
      if (cos.data != nullptr) {
        cosines[i] = cos.load(0, 0, position, first_pair + i);
        sines[i] = sin.load(0, 0, position, first_pair + i);
      } else {
        const float frequency =
            powf(base, -static_cast<float>(first_pair + i) / static_cast<float>(pairs));
        sincosf(static_cast<float>(position) * frequency, &sines[i], &cosines[i]);
      }
    }

    constexpr bool half = pairing == Pairing::half;
    const Index low = half ? first_pair : 2 * first_pair;
    const Index high = low + (half ? pairs : width);
    for (Index head = first_head; head < end_head; ++head) {
      std::array<Chunk, 2> both = {chunk(x, token, head, low), chunk(x, token, head, high)};
      std::array<Element, std::size_t{2} * width> values;
      memcpy(static_cast<void*>(&values), &both, sizeof both);
      for (int i = 0; i < width; ++i) {
        Element& u = values[half ? i : 2 * i];
        Element& v = values[half ? width + i : (2 * i) + 1];
        const auto old_u = static_cast<float>(u);
        const auto old_v = static_cast<float>(v);
        u = Element((old_u * cosines[i]) - (old_v * sines[i]));
        v = Element((old_u * sines[i]) + (old_v * cosines[i]));
      }
      memcpy(static_cast<void*>(&both), &values, sizeof both);
      put(chunk(y, token, head, low), both[0]);
      put(chunk(y, token, head, high), both[1]);
    }
  }
};

template <class Element, int width>
void launch_width(Place place, Pairing pairing, const Arguments& arguments) {
  const auto start = [&](const auto& body) {
    launch_grid(place, body.tokens * body.groups() * body.slots(), body);
  };
  if (pairing == Pairing::half) start(RopeBody<Element, width, Pairing::half>{arguments});
  if (pairing == Pairing::interleaved)
    start(RopeBody<Element, width, Pairing::interleaved>{arguments});
}

bool takes_vectors(const Tensor& tensor, Index pairs) {
  const auto width = static_cast<Index>(vector_bytes / size_of(tensor.dtype));
  return reinterpret_cast<std::uintptr_t>(tensor.data) % vector_bytes == 0 && pairs % width == 0 &&
         tensor.shape[2] % width == 0 && tensor.strides[0] % width == 0 &&
         tensor.strides[1] % width == 0;
}

}  // namespace

Computed launch(Place place, const Rope& rope, const Path& /*path*/, const Tensors& inputs,
                const Tensors& outputs) {
  Computed computed;
  const auto rotate = [&](const char* input, const char* output) {
    const Tensor& x = inputs[input];
    const Index pairs = rope.rotary_dim.value_or(rope.dim) / 2;
    const Arguments arguments{View(x),
                              View(outputs[output]),
                              rope.table ? View(inputs["cos"]) : View(),
                              rope.table ? View(inputs["sin"]) : View(),
                              inputs["positions"].as<const std::int64_t>(),
                              rope.tokens,
                              x.shape[1],
                              rope.dim,
                              pairs,
                              static_cast<float>(rope.base)};
    const bool vectors = takes_vectors(x, pairs) && takes_vectors(outputs[output], pairs);
    with_element(x.dtype, [&](auto element) {
      using Element = decltype(element);
      if (vectors)
        launch_width<Element, vector_bytes / sizeof(Element)>(place, rope.pairing, arguments);
      if (!vectors) launch_width<Element, 1>(place, rope.pairing, arguments);
    });
    computed.details.push_back({std::string(input) + "_access_bytes",
                                std::to_string(vectors ? vector_bytes : size_of(x.dtype))});
  };
  rotate("x", "y");
  if (rope.kv_heads) rotate("k", "k_out");
  return computed;
}

}  // namespace opdiff::cuda
