#include <opdiff/core/errors.h>
#include <opdiff/targets/cuda/cudnn/graph.h>
#include <opdiff/targets/module.h>

#include <map>

namespace opdiff::cuda {
namespace {

/// Compiled graphs, by all that they depend on.
class Graphs {
 public:
  explicit Graphs(int capability) : capability_(capability) {}

  Outcome run(const Case& c, const Tensors& inputs, const Tensors& outputs) {
    const std::string key = to_text({c.op, c.path, c.settings});
    if (!built_.contains(key)) {
      auto graph = std::make_unique<AttentionGraph>(read<Attention>(c), c.path, capability_);
      std::optional<Unsupported> refusal = graph->build();
      built_[key] = {std::move(graph), std::move(refusal)};
    }
    const Built& built = built_[key];
    if (built.refusal) return *built.refusal;
    return on_copies(Place::device, inputs, outputs, [&](const Tensors& in, const Tensors& out) {
      return built.graph->execute(in, out);
    });
  }

 private:
  struct Built {
    std::unique_ptr<AttentionGraph> graph;
    std::optional<Unsupported> refusal;
  };

  int capability_;
  std::map<std::string, Built> built_;
};

/// A broken installation, such as an NVRTC that does not match, looks like an unsupported graph. If
/// cuDNN declines one that every GPU here takes, no case may pass that off as "unsupported".
void require_working_installation(int capability) {
  const Attention plain{.heads = 2, .q_len = 128, .kv_len = 128, .dim = 64};
  if (const auto refusal = AttentionGraph(plain, find_path("bf16"), capability).build()) {
    throw UsageError("cuDNN cannot build plain bf16 attention: " +
                     refusal->reason.substr(0, refusal->reason.find('\n')));
  }
}

}  // namespace
}  // namespace opdiff::cuda

void opdiff_add_kernels(std::string_view /*target*/, std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff;
  using namespace opdiff::cuda;
  Device device = open_device();
  const int capability = device.capability;
  require_working_installation(capability);
  device.identity.push_back({"cudnn", cudnn_version()});
  std::vector<std::string> paths = {"bf16", "fp16"};
  if (capability >= 90 && capability < 120) paths.emplace_back("fp8");
  kernels.push_back({.op = "attention",
                     .paths = paths,
                     .claims = [=](const Path& path) { return cudnn_claims(path, capability); },
                     .run = std::bind_front(&Graphs::run, std::make_shared<Graphs>(capability)),
                     .max_shapes = 24,  // each is compiled
                     .identity = device.identity});
}
