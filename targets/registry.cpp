#include <opdiff/targets/registry.h>

#include <opdiff/core/errors.h>
#include <opdiff/targets/cpu/kernels.h>
#include <opdiff/targets/emulated/target.h>
#include <opdiff/targets/faulty/faults.h>
#include <opdiff/targets/module.h>

namespace opdiff {
namespace {

std::vector<TargetEntry> make_entries() {
  constexpr auto get_onednn = "install libdnnl-dev and build again, or use ./dev run";
  constexpr auto get_ggml =
      "install micromamba or conda and use ./dev run, which fetches conda-forge's llama.cpp; or "
      "configure with -DOPDIFF_GGML_ROOT=DIR";
  std::vector<TargetEntry> entries = {
      {"cpu", "opdiff's own plain kernels, at working precision",
       [] { return cpu::kernels(cpu::plain_machine); }, true},
      {"onednn", "oneDNN's matmul", [] { return load_module("onednn", get_onednn); }, true},
      {"onednn:direct", "the same, without steering around oneDNN's known defects",
       [] { return load_module("onednn:direct", get_onednn); }},
      {"ggml", "the CPU kernels of llama.cpp", [] { return load_module("ggml", get_ggml); }, true},
  };
  for (const Gpu gpu : {Gpu::a100, Gpu::ada, Gpu::h100, Gpu::b200}) {
    entries.push_back({"emulated:" + std::string(name_of(gpu)),
                       "that GPU's tensor-core arithmetic, on the CPU",
                       [gpu] { return emulated::kernels(gpu); }});
  }
  for (const auto list : {faulty::rope_faults, faulty::gemm_faults, faulty::attention_faults}) {
    for (const faulty::Fault& fault : list()) {
      entries.push_back(
          {"faulty:" + fault.name, fault.summary, [fault] { return std::vector{fault.kernel}; }});
    }
  }
  return entries;
}

}  // namespace

const std::vector<TargetEntry>& all_targets() {
  static const std::vector<TargetEntry> entries = make_entries();
  return entries;
}

Target load_target(std::string_view name) {
  const TargetEntry& entry = choose_named("target", name, all_targets());
  return {entry.name, entry.load()};
}

}  // namespace opdiff
