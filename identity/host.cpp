#include <opdiff/identity/identity.h>

#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/simd.h>
#include <opdiff/core/threads.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/utsname.h>

#include <array>
#include <cfenv>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <thread>

namespace opdiff {
namespace {

/// Nothing else in the environment is ever read into a report.
constexpr std::string_view listed =
    "OMP_NUM_THREADS MKL_NUM_THREADS MKL_CBWR MKL_ENABLE_INSTRUCTIONS OPENBLAS_NUM_THREADS "
    "OPENBLAS_CORETYPE OPENBLAS_L2_SIZE ONEDNN_MAX_CPU_ISA ONEDNN_CPU_ISA_HINTS "
    "ONEDNN_DEFAULT_FPMATH_MODE ATEN_CPU_CAPABILITY GLIBC_TUNABLES LD_PRELOAD "
    "CUDA_VISIBLE_DEVICES CUDA_FORCE_PTX_JIT NVIDIA_TF32_OVERRIDE CUBLAS_WORKSPACE_CONFIG "
    "CUBLASLT_WORKSPACE_SIZE CUBLAS_EMULATE_SINGLE_PRECISION CUBLAS_EMULATE_DOUBLE_PRECISION "
    "CUBLAS_EMULATION_STRATEGY CUDNN_ERRATA_JSON_FILE NCCL_ALGO NCCL_PROTO "
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCH_BLAS_PREFER_CUBLASLT NVTE_ALLOW_NONDETERMINISTIC_ALGO "
    "VLLM_BATCH_INVARIANT HCCL_DETERMINISTIC GGML_CUDA_FORCE_MMQ GGML_CUDA_FORCE_CUBLAS "
    "NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN CPATH CPLUS_INCLUDE_PATH "
    "TRITON_INTERPRET TRITON_F32_DEFAULT TRITON_DEFAULT_FP_FUSION TRITON_PTXAS_PATH "
    "TRITON_LIBDEVICE_PATH TRITON_KERNEL_OVERRIDE TRITON_CACHE_DIR DG_JIT_USE_NVRTC";
constexpr std::array jit_settings = {"CACHE_DIR", "NVCC_COMPILER", "CPP_STANDARD", "DEBUG"};

/// A variable whose name starts with the first is read under the second if it is not set.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> fallbacks = {
    {{"DG_JIT_", "DJ_JIT_"}, {"EP_JIT_", "DJ_JIT_"}, {"ONEDNN_", "DNNL_"}}};

const std::vector<std::string>& listed_variables() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all = split(listed, " ");
    for (const char* library : {"DJ", "DG", "EP"}) {
      for (const char* setting : jit_settings)
        all.push_back(fmt::format("{}_JIT_{}", library, setting));
    }
    return all;
  }();
  return names;
}

bool bears_on_numerics(std::string_view feature) {
  constexpr std::array starts = {"sse",   "ssse", "avx", "amx",  "fma", "f16c",
                                 "asimd", "sve",  "sme", "bf16", "i8mm"};
  return feature != "smep" &&
         std::ranges::any_of(starts, [&](const char* start) { return feature.starts_with(start); });
}

/// Reads the first processor's entry alone: each further one can cost a millisecond.
Settings processor_facts() {
  utsname system{};
  uname(&system);
  Settings facts = {{"cpu.architecture", system.machine}};
  std::ifstream stream("/proc/cpuinfo");
  for (std::string line; std::getline(stream, line) && !line.empty();) {
    const std::string value = line.substr(std::min(line.find(':'), line.size() - 2) + 2);
    if (line.starts_with("model name")) facts.push_back({"cpu.model", value});
    if (!line.starts_with("flags") && !line.starts_with("Features")) continue;
    std::vector<std::string> features = split(value, " ");
    std::erase_if(features, std::not_fn(bears_on_numerics));
    std::ranges::sort(features);
    facts.push_back({"cpu.features", fmt::to_string(fmt::join(features, " "))});
  }
  std::string driver;
  if (std::ifstream("/sys/module/nvidia/version") >> driver)
    facts.push_back({"gpu.driver", driver});
  return facts;
}

}  // namespace

std::optional<Setting> effective_variable(const std::string& name) {
  if (const char* value = std::getenv(name.c_str())) return Setting{name, value};
  for (const auto& [own, shared] : fallbacks) {
    if (name.starts_with(own))
      return effective_variable(std::string(shared) + name.substr(own.size()));
  }
  return {};
}

Settings process_facts() {
  const FloatMode mode(FloatMode::callers);
  std::fenv_t unused;
  std::feholdexcept(&unused);  // the caller may trap an underflow
  volatile float least = std::numeric_limits<float>::min();
  least = least / 2;
  Settings facts = {{"flush_to_zero", least == 0 ? "on" : "off"},
                    {"rounding", std::fegetround() == FE_TONEAREST ? "nearest" : "directed"}};
  for (const std::string& name : listed_variables()) {
    if (const std::optional<Setting> found = effective_variable(name)) {
      facts.push_back(
          {"variable." + name, found->name == name
                                   ? found->value
                                   : fmt::format("{} (from {})", found->value, found->name)});
    }
  }
  return facts;
}

Identity own_identity() {
  static const Settings processor = processor_facts();
  Identity identity{OPDIFF_VERSION, std::string(name_of(simd_level())), thread_count(), processor};
  std::ranges::move(process_facts(), std::back_inserter(identity.host));
  return identity;
}

Settings facts_of(const Identity& identity) {
  Settings facts = {{"opdiff", identity.version},
                    {"simd", identity.simd},
                    {"threads", fmt::to_string(identity.threads)}};
  facts.insert(facts.end(), identity.host.begin(), identity.host.end());
  return facts;
}

}  // namespace opdiff
