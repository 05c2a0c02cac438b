// The stages of one large case, and the routines under them.
#include "memory.h"

#include <opdiff/check/operators.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/compare.h>
#include <opdiff/tolerance/tensor_core.h>

#include <benchmark/benchmark.h>

namespace opdiff {
namespace {

template <class Work>
void repeat(benchmark::State& state, Index items, const Work& work) {
  const PeakMemory memory(state);
  for ([[maybe_unused]] const auto iteration : state) work();
  state.SetItemsProcessed(state.iterations() * items);
}

void stage(benchmark::State& state, const std::string& name, const std::string& text) {
  const Case c = read_case(text);
  const Operator& op = find_operator(c.op);
  const Tensors inputs = op.fixtures.inputs_of(c);
  const Expectation expected = op.expectations(c, inputs).front();
  const Tensor output = make_tensor(expected.dtype, expected.whole().reference.shape,
                                    read_values(expected.whole().reference));
  repeat(state, output.size(), [&] {
    if (name == "inputs") benchmark::DoNotOptimize(op.fixtures.inputs_of(c));
    if (name == "reference") benchmark::DoNotOptimize(op.reference(c, inputs));
    if (name == "tolerance") benchmark::DoNotOptimize(op.expectations(c, inputs));
    if (name == "compare") benchmark::DoNotOptimize(measure(expected, output));
  });
}

std::vector<double> normal_values(DType dtype, Index count) {
  return read_values(draw_tensor(Random("bench"), {"x", dtype, {count}}, {}));
}

void drawing(benchmark::State& state, Family family) {
  const TensorSpec spec{"x", DType::bf16, {4096, 4096}};
  repeat(state, element_count(spec.shape),
         [&] { benchmark::DoNotOptimize(draw_tensor(Random("bench"), spec, {family})); });
}

void encoding(benchmark::State& state, DType dtype) {
  const std::vector<double> values = normal_values(DType::fp32, 1 << 16);
  const Tensor tensor = Tensor::empty(dtype, {std::ssize(values)});
  repeat(state, tensor.size(), [&] { write_values(values.data(), tensor); });
}

void tensor_core_product(benchmark::State& state, DType dtype) {
  constexpr Index n = 256;
  const std::vector<double> a = normal_values(dtype, n * n);
  std::vector<double> c(n * n);
  const TensorCore core = tensor_core(Gpu::h100, dtype).value_or(TensorCore{});
  repeat(state, n * n * n,
         [&] { multiply_add(core, n, n, n, {a.data(), n}, {a.data(), n}, {c.data(), n}); });
}

bool register_all() {
  for (const char* text :
       {"rope path=bf16 tokens=4096 heads=32 dim=128 pairing=half",
        "gemm path=bf16 m=2048 n=2048 k=2048",
        "attention path=bf16 batch=1 heads=8 q_len=2048 kv_len=2048 dim=128 causal=top_left"}) {
    for (const std::string name : {"inputs", "reference", "tolerance", "compare"}) {
      benchmark::RegisterBenchmark((name + '/' + text).c_str(), stage, name, text)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
  for (const Family family : {Family::normal, Family::same_sign, Family::wide_range}) {
    benchmark::RegisterBenchmark(("draw/" + std::string(name_of(family))).c_str(), drawing, family)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  for (const DType dtype : {DType::bf16, DType::e4m3fn}) {
    const std::string format(name_of(dtype));
    benchmark::RegisterBenchmark(("encode/" + format).c_str(), encoding, dtype);
    benchmark::RegisterBenchmark(("h100-tensor-core/" + format).c_str(), tensor_core_product,
                                 dtype);
  }
  return true;
}

[[maybe_unused]] const bool registered = register_all();

}  // namespace
}  // namespace opdiff
