// opdiff's CUDA RoPE beside a device-to-device copy of the same bytes. Exits with 1 if it has less
// than 80% of the copy's bandwidth, and with 2 if there is no GPU.
#include <opdiff/check/guards.h>
#include <opdiff/check/operators.h>
#include <opdiff/targets/cuda/kernels/kernels.h>

#include <benchmark/benchmark.h>

#include <algorithm>
#include <iostream>

namespace opdiff::cuda {
namespace {

double seconds_of(const std::function<void()>& work) {
  constexpr int repeats = 20;
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start), "cudaEventCreate");
  check(cudaEventCreate(&stop), "cudaEventCreate");
  work();
  check(cudaEventRecord(start), "cudaEventRecord");
  for (int i = 0; i < repeats; ++i) work();
  check(cudaEventRecord(stop), "cudaEventRecord");
  check(cudaEventSynchronize(stop), "cudaEventSynchronize");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start, stop), "cudaEventElapsedTime");
  for (cudaEvent_t event : {start, stop}) check(cudaEventDestroy(event), "cudaEventDestroy");
  return milliseconds / 1e3 / repeats;
}

// 256 MiB in and out, well beyond any GPU's cache.
void rope(benchmark::State& state, const std::string& pairing, double* share) {
  const Case c = read_case("rope path=bf16 tokens=16384 heads=32 dim=128 pairing=" + pairing);
  const Operator& op = find_operator(c.op);
  const GuardedCall call(op.definition.signature(c), op.fixtures.inputs_of(c), 0);
  on_copies(Place::device, call.inputs(), call.outputs(),
            [&](const Tensors& inputs, const Tensors& outputs) {
              const Tensor& x = inputs["x"];
              const double copy = seconds_of([&] {
                check(
                    cudaMemcpyAsync(outputs["y"].data, x.data, x.bytes(), cudaMemcpyDeviceToDevice),
                    "cudaMemcpyAsync");
              });
              const auto settings = read<Rope>(c);
              for ([[maybe_unused]] const auto iteration : state) {
                const double seconds =
                    seconds_of([&] { launch(Place::device, settings, c.path, inputs, outputs); });
                state.SetIterationTime(seconds);
                *share = std::max(*share, copy / seconds);
              }
              state.counters["share_of_copy_bandwidth"] = *share;
              state.SetBytesProcessed(state.iterations() * 2 * static_cast<Index>(x.bytes()));
              return Outcome();
            });
}

bool reaches_its_goal() {
  constexpr double goal = 0.8;
  open_device();
  double half = 0;
  double interleaved = 0;
  for (const auto& [pairing, share] : {std::pair("half", &half), {"interleaved", &interleaved}}) {
    benchmark::RegisterBenchmark(pairing, rope, pairing, share)->UseManualTime()->Iterations(10);
  }
  benchmark::RunSpecifiedBenchmarks();
  return std::min(half, interleaved) >= goal;
}

}  // namespace
}  // namespace opdiff::cuda

int main(int argc, char** argv) {
  try {
    benchmark::Initialize(&argc, argv);
    return opdiff::cuda::reaches_its_goal() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
