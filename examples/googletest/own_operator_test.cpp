// An operator that opdiff lacks: an RMS norm fused with a SiLU gate.
#include <opdiff/gtest.h>

#include <cmath>

namespace {

using opdiff::bf16;
using opdiff::Index;
using opdiff::View;

// The formula is run in double and in float, and the tolerance is measured between the two.
const opdiff::Operator gated_norm = opdiff::make_operator(
    "gated_norm: x[rows, n], gate[rows, n], weight[n] -> y[rows, n]; eps=1e-6",
    [](const auto& call) {
      using Number = typename std::decay_t<decltype(call)>::Number;
      const auto x = call.tensor("x");
      const auto gate = call.tensor("gate");
      const auto weight = call.tensor("weight");
      const auto y = call.tensor("y");
      const Index n = call.size("n");
      for (Index row = 0; row < call.size("rows"); ++row) {
        Number squares = 0;
        for (Index i = 0; i < n; ++i) squares += x(row, i) * x(row, i);
        const Number rms = std::sqrt(squares / Number(n) + Number(call.number("eps")));
        for (Index i = 0; i < n; ++i)
          y(row, i) = x(row, i) / rms * weight(i) * gate(row, i) / (1 + std::exp(-gate(row, i)));
      }
    });

/// The kernel under test, for one row.
void gated_norm_row(const bf16* x, const bf16* gate, const bf16* weight, bf16* y, Index n,
                    float eps) {
  float mean = 0;
  for (Index i = 0; i < n; ++i) mean += (x[i] * x[i] - mean) / static_cast<float>(i + 1);
  const float factor = 1 / std::sqrt(mean + eps);
  for (Index i = 0; i < n; ++i) {
    const bf16 normalised = x[i] * factor;
    y[i] = normalised * weight[i] * (gate[i] / (1 + std::exp(-gate[i])));
  }
}

OPDIFF_TEST(GatedNorm, Rows, gated_norm, "path=bf16 eps=1e-6,1e-5",
            [](View<const bf16> x, View<const bf16> gate, View<const bf16> weight, View<bf16> y,
               const opdiff::Call& call) {
              for (Index row = 0; row < x.shape[0]; ++row) {
                gated_norm_row(&x(row, 0), &gate(row, 0), weight.data, &y(row, 0), x.shape[1],
                               static_cast<float>(call.number("eps")));
              }
            });

}  // namespace
