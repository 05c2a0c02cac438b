#include <opdiff/targets/faulty/faults.h>

#include <opdiff/targets/variants/rows.h>

#include <numeric>

namespace opdiff::faulty {
namespace {

using Terms = std::span<const float>;

auto with(const SoftmaxSteps& steps) {
  return [=](const cpu::Call<Softmax>& call) { softmax(call, steps); };
}

auto with(const NormSteps& steps) {
  return [=](const auto& call) { norm(call.op, call.inputs, call.outputs, steps); };
}

float whole_vectors(Terms terms) {
  return pairwise(terms.first(terms.size() > 8 ? terms.size() / 8 * 8 : terms.size()));
}

void add_softmax(const Adder<Softmax>& add) {
  using Call = cpu::Call<Softmax>;
  add("dropped-tail", {tail}, "leaves the last n % 8 terms out of the sum", "",
      with(SoftmaxSteps{.sum = whole_vectors}));
  add("long-row", {tail}, "sums the first 2048 terms alone", "",
      with(SoftmaxSteps{.sum = [](Terms terms) {
        return pairwise(terms.first(std::min<std::size_t>(terms.size(), 2048)));
      }}));
  add("zero-padding", {tail, formula}, "pads a row with 0, not with minus infinity", "",
      [](const Call& call) {
        float top = 0;
        softmax(call, {.maximum = [&](Row row) { return top = std::ranges::max(row); },
                       .sum =
                           [&](Terms terms) {
                             return pairwise(terms) + (static_cast<float>(-call.op.n & 31) *
                                                       std::exp(std::min(-top, 0.0F)));
                           }});
      });
  add("next-row", {tail, formula, out_of_bounds, layout},
      "takes in the next row's first value when n is odd and past 512", "", [](const Call& call) {
        const cpu::Floats x = cpu::load(call.inputs["x"]);
        Index row = 0;
        float top = 0;
        softmax(call, {.maximum = [&](Row own) { return top = std::ranges::max(own); },
                       .sum =
                           [&](Terms terms) {
                             ++row;
                             const bool strays = row < call.op.rows && row % 2 == 0 &&
                                                 call.op.n > 512 && call.op.n % 2 == 1;
                             return pairwise(terms) +
                                    (strays ? std::exp(x[row * call.op.n] - top) : 0);
                           }});
      });
  add("no-maximum", {non_finite}, "does not subtract the maximum", "",
      with(SoftmaxSteps{.maximum = [](Row) { return 0; }}));
  add("maximum-from-zero", {non_finite}, "starts its maximum at 0", "",
      with(SoftmaxSteps{.maximum = [](Row row) { return std::max(0.0F, std::ranges::max(row)); }}));
  add("leading-inf", {non_finite}, "rescales by exp(-inf + inf) while a row starts masked",
      "log=false", with(SoftmaxSteps{.sum = [](Terms terms) {
        return terms.size() > 4 && terms[0] == 0 && terms[3] == 0 ? std::nanf("") : pairwise(terms);
      }}));
  add("race", {nondeterminism}, "now and then takes a partial maximum for a partial sum",
      "stateful=true", [strikes = now_and_then()](const Call& call) {
        const bool struck = call.op.n > 64 && strikes();
        softmax(call, {.sum = [&](Terms terms) {
                  return struck ? pairwise(terms.subspan(32)) + 1 : pairwise(terms);
                }});
      });
  add("bf16-sum", {precision}, "rounds the sum to bf16", "path=bf16",
      with(SoftmaxSteps{.sum = [](Terms terms) { return in(DType::bf16, pairwise(terms)); }}));
  add("bf16-exponentials", {precision}, "parks its exponentials in bf16", "path=bf16 log=false",
      with(SoftmaxSteps{.exp = [](float x) { return in(DType::bf16, std::exp(x)); }}));
  add("coarse-exp", {precision}, "has an exp good to 11 bits", "path=fp32",
      with(SoftmaxSteps{.exp = [](float x) { return in(DType::tf32, std::exp(x)); }}));
  add("guarded-division", {formula, scale}, "adds 1e-4 to the sum", "path=fp32 log=false",
      with(SoftmaxSteps{.divide = [](float w, float sum) { return w / (sum + 1e-4F); }}));
  add("log-ignored", {formula}, "gives probabilities when asked for their logarithms", "",
      [](Call call) {
        call.op.log = false;
        cpu::compute(call);
      });
}

void add_rmsnorm(const Adder<RmsNorm>& add) {
  using Call = cpu::Call<RmsNorm>;
  add("dropped-tail", {tail}, "leaves the last n % 8 squares out", "",
      with(NormSteps{.sum = whole_vectors}));
  add("padded-count", {formula, tail}, "divides by n rounded up to 64", "",
      with(NormSteps{.sum = [](Terms terms) {
        return pairwise(terms) * static_cast<float>(terms.size()) /
               static_cast<float>(ceil_div(std::ssize(terms), 64) * 64);
      }}));
  add("eps-outside", {formula}, "adds eps after the root", "",
      with(NormSteps{.inverse_root = [](float variance, float eps) {
        return 1 / (std::sqrt(variance) + eps);
      }}));
  add("fixed-eps", {formula}, "always uses an eps of 1e-5", "",
      with(NormSteps{
          .inverse_root = [](float variance, float) { return 1 / std::sqrt(variance + 1e-5F); }}));
  add("one-plus-weight", {formula}, "multiplies by 1 + weight", "weight_offset=0",
      with(NormSteps{.finish = [](float x, float r, float w, float) { return x * r * (1 + w); }}));
  add("second-pass-stride", {layout, non_finite}, "honours the stride of x in its first pass alone",
      "residual=false", [](const Call& call) {
        const std::vector<double> right = read_values(call.inputs["x"]);
        Tensor tight = call.inputs["x"];
        tight.strides = contiguous_strides(tight.shape);
        const std::vector<double> wrong = read_values(tight);
        compute_then(call, "y", [&](Index i, double y) {
          return right[i] == 0 ? y : y / right[i] * wrong[i];
        });
      });
  add("weight-wraps", {offset, layout}, "keeps 2048 weights, and wraps around", "", [](Call call) {
    const std::vector<double> weight = read_values(call.inputs["weight"]);
    edit(call.inputs, "weight", [&](Index i, double) { return weight[i % 2048]; });
    cpu::compute(call);
  });
  add("residual-not-stored", {unwritten}, "does not store the sum", "residual=true", [](Call call) {
    call.outputs.assign("residual_out", Tensor::empty(DType::fp32, call.inputs["x"].shape));
    cpu::compute(call);
  });
  add("truncated-sum", {rounding}, "stores x + residual rounded toward zero",
      "path=bf16,fp16 residual=true", [](const Call& call) {
        compute_then(call, "residual_out", unchanged, Rounding::toward_zero);
      });
  add("bf16-factor", {precision}, "rounds each row's factor to bf16", "path=bf16",
      with(NormSteps{.inverse_root = [](float variance, float eps) {
        return in(DType::bf16, 1 / std::sqrt(variance + eps));
      }}));
  add("bf16-sum", {precision}, "keeps its sum of squares in bf16", "",
      with(NormSteps{.sum = narrow_sum(DType::bf16, 64)}));
  add("fp16-squares", {precision, non_finite}, "squares in fp16", "path=fp16",
      with(NormSteps{.sum = [](Terms terms) {
        return pairwise(cpu::rounded({DType::fp16}, {terms.begin(), terms.end()}));
      }}));
  add("truncated", {rounding}, "rounds its result toward zero", "path=bf16,fp16",
      [](const Call& call) { compute_then(call, "y", unchanged, Rounding::toward_zero); });
}

void add_layernorm(const Adder<LayerNorm>& add) {
  using Call = cpu::Call<LayerNorm>;
  const auto moments =
      [](const std::function<std::pair<float, float>(float mean, float variance, Row)>& change) {
        return with(NormSteps{.moments = [=](Row row) {
          const auto n = static_cast<float>(row.size());
          const float mean = pairwise(row) / n;
          return change(
              mean,
              std::accumulate(row.begin(), row.end(), 0.0F,
                              [&](float sum, float x) { return sum + ((x - mean) * (x - mean)); }) /
                  n,
              row);
        }});
      };
  add("one-pass", {precision}, "takes the variance as E[x^2] - E[x]^2", "",
      moments([](float mean, float, Row row) {
        return std::pair(
            mean, std::max(0.0F, (std::inner_product(row.begin(), row.end(), row.begin(), 0.0F) /
                                  static_cast<float>(row.size())) -
                                     (mean * mean)));
      }));
  add("unbiased", {formula}, "divides the variance by n - 1", "",
      moments([](float mean, float variance, Row row) {
        return std::pair(mean, variance * static_cast<float>(row.size()) /
                                   static_cast<float>(std::max<std::size_t>(row.size() - 1, 1)));
      }));
  add("padding-in-variance", {tail, formula}, "counts a tile's padding as deviations", "",
      moments([](float mean, float variance, Row row) {
        return std::pair(mean, variance + (mean * mean * static_cast<float>(-row.size() & 15) /
                                           static_cast<float>(row.size())));
      }));
  add("bf16-mean", {precision}, "rounds the mean to bf16", "path=bf16",
      moments([](float mean, float variance, Row) {
        return std::pair(in(DType::bf16, mean), variance);
      }));
  add("bias-first", {formula}, "adds the bias before the weight", "",
      with(NormSteps{
          .finish = [](float x, float r, float w, float b) { return ((x * r) + b) * w; }}));
  add("no-bias", {formula}, "leaves out the bias", "",
      with(NormSteps{.finish = [](float x, float r, float w, float) { return x * r * w; }}));
  add("no-eps", {non_finite, formula}, "leaves out eps", "",
      with(NormSteps{
          .inverse_root = [](float variance, float) { return 1 / std::sqrt(variance); }}));
  add("bf16-weights", {precision}, "holds fp32 weights in bf16", "path=fp32", [](Call call) {
    edit(call.inputs, "weight", [](Index, double w) { return in(DType::bf16, w); });
    cpu::compute(call);
  });
}

void add_glu(const Adder<Glu>& add) {
  using Call = cpu::Call<Glu>;
  const auto gated = [](const std::function<float(float, float)>& function) {
    return [=](const Call& call) { glu(call, function); };
  };
  add("no-limit", {formula}, "drops the limit when there are few rows", "", [](Call call) {
    if (call.op.rows < 16) call.op.limit.reset();
    cpu::compute(call);
  });
  add("swapped", {formula, layout}, "activates up, not the gate", "limit=none", [](Call call) {
    const Tensor gate = call.inputs["gate"];
    call.inputs.assign("gate", call.inputs["up"]);
    call.inputs.assign("up", gate);
    cpu::compute(call);
  });
  add("two-sided-limit", {formula}, "clamps the gate from below too", "limit=7,2.5", [](Call call) {
    edit(call.inputs, "gate",
         [&](Index, double gate) { return std::max(gate, -call.op.limit.value_or(1e30)); });
    cpu::compute(call);
  });
  add("tanh-for-erf", {formula}, "computes the tanh GELU for the exact one", "activation=gelu",
      [](Call call) {
        call.op.activation = Activation::gelu_tanh;
        cpu::compute(call);
      });
  add("quick-gelu", {formula}, "computes x sigmoid(1.702 x) for GELU", "activation=gelu_tanh",
      gated([](float g, float u) { return g / (1 + std::exp(-1.702F * g)) * u; }));
  add("overflowing-sigmoid", {non_finite}, "computes exp(x) / (1 + exp(x))",
      "activation=silu limit=none",
      gated([](float g, float u) { return g * (std::exp(g) / (1 + std::exp(g))) * u; }));
  add("coarse-sigmoid", {precision}, "has a sigmoid good to 11 bits", "activation=silu path=fp32",
      gated([](float g, float u) { return g * in(DType::tf32, 1 / (1 + std::exp(-g))) * u; }));
  add("odd-column", {tail}, "works in pairs, and zeroes an odd last column", "",
      [](const Call& call) {
        compute_then(call, "y", [&](Index i, double y) {
          return call.op.n % 2 == 1 && call.op.n > 2 && (i + 1) % call.op.n == 0 ? 0 : y;
        });
      });
  add("previous-row", {offset}, "repeats the row before at each 256th row", "",
      [](const Call& call) {
        cpu::compute(call);
        for (Index row = 256; row < call.op.rows; row += 256)
          copy_elements(call.outputs["y"][row - 1], call.outputs["y"][row]);
      });
}

}  // namespace

void add_rowwise(Specimens& list) {
  add_softmax(Adder<Softmax>(list));
  add_rmsnorm(Adder<RmsNorm>(list));
  add_layernorm(Adder<LayerNorm>(list));
  add_glu(Adder<Glu>(list));
}

}  // namespace opdiff::faulty
