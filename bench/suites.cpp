// What a user waits for: whole suites, a large probe, and one case from the start of the process.
#include "memory.h"

#include <opdiff/check/judge.h>
#include <opdiff/check/run.h>
#include <opdiff/core/values.h>
#include <opdiff/targets/registry.h>

#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace opdiff {
namespace {

void suite(benchmark::State& state, const Request& request) {
  for ([[maybe_unused]] const auto iteration : state) {
    const Plan plan = make_plan(request);
    if (run(plan).verdict() != Verdict::passed) state.SkipWithError("the suite did not pass");
    state.counters["cases"] = static_cast<double>(plan.case_count());
  }
}

/// All that a run does for the case, with its guards and two repeats, but for the kernel's calls.
void probe(benchmark::State& state, const std::string& text) {
  const Case c = read_case(text);
  const Operator& op = find_operator(c.op);
  static const Tensor answer =
      converted(op.reference(c, op.fixtures.inputs_of(c))["c"], c.path.result);
  const Kernel kernel{.op = c.op,
                      .claims = [](const Path&) { return Sweep{}; },
                      .run = [](const Case&, const Tensors&, const Tensors& outputs) -> Outcome {
                        copy_elements(answer, outputs["c"]);
                        return {};
                      }};
  const PeakMemory memory(state);
  for ([[maybe_unused]] const auto iteration : state) {
    Trial trial(op, kernel, c, 2);
    state.PauseTiming();
    trial.call_kernel();
    state.ResumeTiming();
    if (trial.judge().status != Status::passed) state.SkipWithError("the probe did not pass");
  }
}

void cold_start(benchmark::State& state, const std::string& text) {
  std::vector<std::string> words = {OPDIFF_COMMAND, "run", "--target", "cpu", "--case", text};
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  for ([[maybe_unused]] const auto iteration : state) {
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, arguments[0], &quiet, nullptr, arguments.data(), environ) == 0) {
      waitpid(child, &status, 0);
    }
    if (status != 0) state.SkipWithError("the case did not pass");
  }
  posix_spawn_file_actions_destroy(&quiet);
}

bool register_all() {
  const Target cpu = load_target("cpu");
  for (const Tier tier : {Tier::quick, Tier::full}) {
    for (const Kernel& kernel : cpu.kernels) {
      for (const std::string& path : kernel.paths) {
        const Request request{{cpu.name}, {kernel.op}, {path}, {}, tier};
        const std::string name =
            std::string(name_of(tier)) + '/' + request.ops[0] + '/' + request.paths[0];
        benchmark::RegisterBenchmark(name.c_str(), suite, request)
            ->UseRealTime()
            ->Unit(benchmark::kSecond);
      }
    }
  }
  const std::string large = "gemm path=bf16 m=8192 n=8192 k=8192 inputs=layout-probe";
  benchmark::RegisterBenchmark(("probe/" + large).c_str(), probe, large)
      ->Iterations(3)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
  for (const std::string text :
       {"rope path=bf16 tokens=16 heads=8 dim=64 pairing=half", "gemm path=bf16 m=64 n=64 k=64",
        "attention path=bf16 batch=1 heads=2 q_len=32 kv_len=32 dim=64"}) {
    benchmark::RegisterBenchmark(("cold-start/" + text).c_str(), cold_start, text)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  return true;
}

[[maybe_unused]] const bool registered = register_all();

}  // namespace
}  // namespace opdiff
