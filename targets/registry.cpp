#include <opdiff/targets/registry.h>

#include <opdiff/core/errors.h>
#include <opdiff/identity/identity.h>
#include <opdiff/targets/cpu/kernels.h>
#include <opdiff/targets/cuda/load.h>
#include <opdiff/targets/emulated/target.h>
#include <opdiff/targets/faulty/faults.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/sound/controls.h>

namespace opdiff {
namespace {

/// `load` gets the module's file and the target's name.
TargetEntry module_entry(const std::string& name, const char* summary, const char* remedy,
                         decltype(&load_module) load, Run run = Run::on_request) {
  const auto kernels = [=] {
    try {
      return load(find_module(name, remedy), name);
    } catch (const TargetAbsent& reason) {
      throw TargetAbsent(name + " is absent: " + reason.what());
    } catch (const std::exception& error) {
      throw UsageError(name + " could not start: " + error.what());
    }
  };
  return {name, summary, kernels, run};
}

std::vector<TargetEntry> make_entries() {
  constexpr auto get_cuda = "built without CUDA; put nvcc on the PATH and build again";
  constexpr auto get_cudnn =
      "built without cuDNN; install it and the CUDA toolkit, and use ./dev run";
  constexpr auto get_onednn = "install libdnnl-dev and build again, or use ./dev run";
  constexpr auto get_ggml =
      "install micromamba or conda and use ./dev run, which fetches conda-forge's llama.cpp; or "
      "configure with -DOPDIFF_GGML_ROOT=DIR";
  std::vector<TargetEntry> entries = {
      {"cpu", "opdiff's own plain kernels, at working precision", cpu::kernels, Run::by_default},
      module_entry("onednn", "oneDNN's matmul, softmax, layer norm and activations", get_onednn,
                   load_module, Run::by_default),
      module_entry("onednn:direct", "its matmul, without steering around its known defects",
                   get_onednn, load_module),
      module_entry("ggml", "the CPU kernels of llama.cpp", get_ggml, load_module, Run::by_default),
      module_entry("ggml:direct", "its attention, without steering around a known defect", get_ggml,
                   load_module),
      module_entry("cublas", "cuBLASLt's matmul, with split-K sums in fp32", get_cuda,
                   cuda::load_on_gpu, Run::by_default),
      module_entry("cublas:default-reduction", "the same, with split-K sums as cuBLASLt prefers",
                   get_cuda, cuda::load_on_gpu),
      module_entry("cublas:scaled", "the same, with scales by row or block, on FP8 and FP4",
                   get_cuda, cuda::load_on_gpu),
      module_entry("cudnn", "cuDNN's attention", get_cudnn, cuda::load_on_gpu, Run::by_default),
      module_entry("cuda", "opdiff's own CUDA kernels", get_cuda, cuda::load_on_gpu,
                   Run::by_default),
      module_entry("cuda:on-host", "the same code, over the same grid, on the CPU", get_cuda,
                   load_module),
  };
  for (const Gpu gpu : {Gpu::a100, Gpu::ada, Gpu::h100, Gpu::b200}) {
    entries.push_back({"emulated:" + std::string(name_of(gpu)),
                       "that GPU's tensor-core arithmetic, on the CPU",
                       [gpu] { return emulated::kernels(gpu); }});
  }
  entries.push_back({"emulated:h100-unpromoted",
                     "its FP8 GEMM, with sums that never leave the tensor core",
                     [] { return emulated::unpromoted_kernels(Gpu::h100); }});
  for (const variants::Specimen& specimen : all_specimens()) {
    entries.push_back(
        {specimen.name, specimen.summary, [&specimen] { return std::vector{specimen.kernel}; }});
  }
  return entries;
}

}  // namespace

const variants::Specimens& all_specimens() {
  static const variants::Specimens specimens = [] {
    variants::Specimens list;
    using namespace faulty;
    for (const auto add : {add_rope, add_gemm, add_attention, add_rowwise, add_quantize, add_moe})
      add(list);
    std::ranges::move(sound::controls(), std::back_inserter(list));
    for (variants::Specimen& specimen : list)
      specimen.name.insert(0, specimen.kinds.empty() ? "sound:" : "faulty:");
    return list;
  }();
  return specimens;
}

const std::vector<TargetEntry>& all_targets() {
  static const std::vector<TargetEntry> entries = make_entries();
  return entries;
}

Target load_target(std::string_view name) {
  const TargetEntry& entry = choose_named("target", name, all_targets());
  return {entry.name, entry.load()};
}

Snapshot inspect(const Kernel& kernel) {
  return kernel.inspect ? kernel.inspect() : snapshot_of_module(own_library());
}

}  // namespace opdiff
