#include <opdiff/targets/cuda/cublas/problem.h>
#include <opdiff/targets/module.h>

#include <fmt/format.h>

#include <cstdlib>

namespace opdiff::cuda {
namespace {

struct Library {
  Owned<cublasLtHandle_t> handle;
  std::shared_ptr<std::byte> workspace;
};

std::shared_ptr<Library> open_library() {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "cublasLtCreate");
  return std::make_shared<Library>(
      Library{{handle, cublasLtDestroy}, allocate(Place::device, workspace_bytes)});
}

/// All four attributes are 32 bits wide.
Settings details_of(const cublasLtMatmulAlgo_t& algorithm) {
  const auto get = [&](cublasLtMatmulAlgoConfigAttributes_t attribute) {
    std::int32_t value = 0;
    std::size_t written = 0;
    check(
        cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value, &written),
        "cublasLtMatmulAlgoConfigGetAttribute");
    return value;
  };
  const std::int32_t scheme = get(CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME);
  std::string reduction = fmt::to_string(scheme);
  if (scheme == CUBLASLT_REDUCTION_SCHEME_NONE) reduction = "none";
  if (scheme == CUBLASLT_REDUCTION_SCHEME_INPLACE) reduction = "in-place";
  if (scheme == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) reduction = "compute-type";
  if (scheme == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE) reduction = "output-type";
  return {{"algorithm", fmt::to_string(get(CUBLASLT_ALGO_CONFIG_ID))},
          {"tile", fmt::to_string(get(CUBLASLT_ALGO_CONFIG_TILE_ID))},
          {"split_k", fmt::to_string(get(CUBLASLT_ALGO_CONFIG_SPLITK_NUM))},
          {"reduction", reduction}};
}

Outcome multiply(const Library& library, const Gemm& gemm, const CublasProblem& problem) {
  const auto declined = [](const char* call) {
    return Unsupported{
        fmt::format("{}: {}", call, cublasLtGetStatusString(CUBLAS_STATUS_NOT_SUPPORTED))};
  };
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  const cublasStatus_t searched = cublasLtMatmulAlgoGetHeuristic(
      library.handle.get(), problem.operation.get(), problem.a_layout.get(), problem.b_layout.get(),
      problem.d_layout.get(), problem.d_layout.get(), problem.preference.get(), 1, &choice, &found);
  if (searched != CUBLAS_STATUS_NOT_SUPPORTED) check(searched, "cublasLtMatmulAlgoGetHeuristic");
  if (found == 0) return declined("cublasLtMatmulAlgoGetHeuristic");
  check(choice.state, "the algorithm of cublasLtMatmulAlgoGetHeuristic");

  const auto alpha = static_cast<float>(gemm.alpha);
  const auto beta = static_cast<float>(gemm.beta);
  const cublasStatus_t status = [&] {
    const Timed timed;
    return cublasLtMatmul(library.handle.get(), problem.operation.get(), &alpha, problem.a,
                          problem.a_layout.get(), problem.b, problem.b_layout.get(), &beta,
                          problem.d, problem.d_layout.get(), problem.d, problem.d_layout.get(),
                          &choice.algo, library.workspace.get(), workspace_bytes, nullptr);
  }();
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return declined("cublasLtMatmul");
  check(status, "cublasLtMatmul");
  return Computed{details_of(choice.algo)};
}

/// With the variables that change cuBLASLt's arithmetic, where they are set.
Settings identity_of(const Device& device) {
  Settings identity = device.identity;
  identity.push_back({"cublaslt", fmt::to_string(cublasLtGetVersion())});
  for (const char* name :
       {"NVIDIA_TF32_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG", "CUBLAS_EMULATE_SINGLE_PRECISION",
        "CUBLAS_EMULATION_STRATEGY", "CUBLAS_EMULATION_SPECIAL_VALUES_SUPPORT_MASK"}) {
    if (const char* value = std::getenv(name)) identity.push_back({name, value});
  }
  return identity;
}

}  // namespace
}  // namespace opdiff::cuda

void opdiff_add_kernels(std::string_view target, std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff;
  using namespace opdiff::cuda;
  const Device device = open_device();
  const Reduction reduction =
      target == "cublas:default-reduction" ? Reduction::library_default : Reduction::fp32_only;
  std::vector<std::string> paths = {"bf16-split-k", "fp16-split-k"};
  if (reduction == Reduction::fp32_only) {
    paths = {"fp32", "tf32", "bf16", "fp16"};
    if (device.capability >= 89) paths.insert(paths.end(), {"fp8", "fp8-fast-accum"});
  }
  decltype(Kernel::claims) claims = cublas_claims;
  if (target == "cublas:scaled") {
    if (device.capability < 90)
      throw TargetAbsent("cuBLASLt takes scale matrices from compute capability 9.0 on");
    paths = {"fp8"};
    if (device.capability >= 100) paths.emplace_back("fp4");
    claims = [capability = device.capability](const Path& path) {
      return cublas_scaled_claims(path, capability);
    };
  }
  const auto call_for = [reduction, library = open_library()](const Case& c) -> DeviceCall {
    return [=, gemm = read<Gemm>(c)](const Tensors& in, const Tensors& out) {
      return multiply(*library, gemm, describe(gemm, c.path, reduction, in, out));
    };
  };
  const auto timer = [=](const Case& c, const Tensors& inputs, const Tensors& outputs) {
    return timer_on(Place::device, with_arranged_scales(read<Gemm>(c), inputs), outputs,
                    call_for(c));
  };
  const auto run = [=](const Case& c, const Tensors& inputs, const Tensors& outputs) -> Outcome {
    const auto gemm = read<Gemm>(c);
    if (const std::optional<Unsupported> declined = screen(gemm, c.path)) return *declined;
    return on_copies(Place::device, with_arranged_scales(gemm, inputs), outputs, call_for(c));
  };
  kernels.push_back({.op = "gemm",
                     .paths = paths,
                     .claims = claims,
                     .run = run,
                     .deterministic = true,
                     .identity = identity_of(device),
                     .timer = timer});
}
