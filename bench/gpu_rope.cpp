// opdiff's CUDA RoPE beside a device-to-device copy of the same bytes.
#include <opdiff/check/guards.h>
#include <opdiff/check/operators.h>
#include <opdiff/targets/cuda/kernels/kernels.h>

#include <benchmark/benchmark.h>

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
void rope(benchmark::State& state, const std::string& pairing) {
  try {
    open_device();
  } catch (const UsageError& absence) {
    state.SkipWithError(absence.what());
    return;
  }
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
                state.counters["share_of_copy_bandwidth"] = copy / seconds;
              }
              state.SetBytesProcessed(state.iterations() * 2 * static_cast<Index>(x.bytes()));
              return Outcome();
            });
}

BENCHMARK_CAPTURE(rope, half, "half")->UseManualTime()->Iterations(10);
BENCHMARK_CAPTURE(rope, interleaved, "interleaved")->UseManualTime()->Iterations(10);

}  // namespace
}  // namespace opdiff::cuda
