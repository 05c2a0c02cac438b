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
    const Built& built = built_for(c);
    if (built.refusal) return *built.refusal;
    return on_copies(Place::device, inputs, outputs, built.call());
  }

  Timer timer(const Case& c, const Tensors& inputs, const Tensors& outputs) {
    const Built& built = built_for(c);
    if (built.refusal) throw UsageError(built.refusal->reason);
    return timer_on(Place::device, inputs, outputs, built.call());
  }

 private:
  struct Built {
    std::shared_ptr<AttentionGraph> graph;
    std::optional<Unsupported> refusal;

    [[nodiscard]] DeviceCall call() const {
      return std::bind_front(&AttentionGraph::execute, graph);
    }
  };

  const Built& built_for(const Case& c) {
    const std::string key = to_text({c.op, c.path, c.settings});
    if (!built_.contains(key)) {
      const auto graph = std::make_shared<AttentionGraph>(read<Attention>(c), c.path, capability_);
      built_[key] = {graph, graph->build()};
    }
    return built_[key];
  }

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
  const auto graphs = std::make_shared<Graphs>(capability);
  kernels.push_back({.op = "attention",
                     .paths = paths,
                     .claims = [=](const Path& path) { return cudnn_claims(path, capability); },
                     .run = std::bind_front(&Graphs::run, graphs),
                     .max_shapes = 24,  // each is compiled
                     .identity = device.identity,
                     .timer = std::bind_front(&Graphs::timer, graphs)});
}
