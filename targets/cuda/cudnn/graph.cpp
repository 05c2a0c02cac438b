#include <opdiff/targets/cuda/cudnn/graph.h>

#include <cudnn_frontend.h>
#include <fmt/format.h>

#include <array>

namespace opdiff::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

/// FP8's scalars, in device memory: cuDNN reads the first six and writes the last two.
/// Probabilities are at most 1, and a scale of 256 lets them use e4m3fn's range.
constexpr std::array<float, 8> fp8_scalars = {1, 1, 1, 1.0F / 256, 256, 1, 0, 0};
constexpr std::size_t scalar_spacing = 256;

fe::DataType_t type_of(DType dtype) {
  if (dtype == DType::bf16) return fe::DataType_t::BFLOAT16;
  if (dtype == DType::fp16) return fe::DataType_t::HALF;
  return dtype == DType::e4m3fn ? fe::DataType_t::FP8_E4M3 : fe::DataType_t::FLOAT;
}

cudnnHandle_t handle() {
  // Never destroyed: it lasts as long as the worker.
  static cudnnHandle_t created = [] {
    cudnnHandle_t result = nullptr;
    const cudnnStatus_t status = cudnnCreate(&result);
    if (status == CUDNN_STATUS_SUCCESS) return result;
    throw std::runtime_error(fmt::format("cudnnCreate: {}", cudnnGetErrorString(status)));
  }();
  return created;
}

void require(fe::error_t result, const char* step) {
  if (result.is_bad())
    throw std::runtime_error(fmt::format("cuDNN's {}: {}", step, result.get_message()));
}

/// The frontend gives refusals and errors the same codes, so the back end's status in the message
/// decides.
std::optional<Unsupported> declined(fe::error_t result, const char* step) {
  const std::string message = result.get_message();
  const bool refused = result.get_code() == fe::error_code_t::GRAPH_NOT_SUPPORTED ||
                       message.find("CUDNN_STATUS_NOT_SUPPORTED") != std::string::npos ||
                       message.starts_with("No valid engine configs");
  if (result.is_bad() && refused) return Unsupported{message};
  require(result, step);
  return {};
}

fe::graph::SDPA_attributes attributes_of(const Attention& attention) {
  fe::graph::SDPA_attributes attributes;
  // cuDNN's own default scale is 1.
  attributes.set_generate_stats(attention.lse)
      .set_attn_scale(static_cast<float>(attention.resolved_scale()));
  if (attention.causal != Causal::none) {
    attributes.set_diagonal_band_right_bound(0).set_diagonal_alignment(
        attention.causal == Causal::top_left ? fe::DiagonalAlignment_t::TOP_LEFT
                                             : fe::DiagonalAlignment_t::BOTTOM_RIGHT);
  }
  // Its left bound counts the diagonal, as the window does.
  if (attention.window)
    attributes.set_diagonal_band_left_bound(static_cast<int>(*attention.window));
  return attributes;
}

}  // namespace

struct AttentionGraph::Parts {
  fe::graph::Graph graph;
  std::vector<std::pair<std::string, Node>> inputs;
  std::vector<std::pair<std::string, Node>> outputs;
  std::vector<Node> scalars;

  /// A missing fourth axis has size 1.
  static Node shaped(Node node, const TensorSpec& spec) {
    Shape shape = spec.shape;
    Shape strides = spec.strides();
    shape.resize(4, 1);
    strides.resize(4, 1);
    node->set_name(spec.name).set_dim(shape).set_stride(strides).set_data_type(type_of(spec.dtype));
    return node;
  }

  Node new_input(const TensorSpec& spec) {
    return shaped(graph.tensor(fe::graph::Tensor_attributes()), spec);
  }
};

AttentionGraph::AttentionGraph(const Attention& attention, const Path& path, int capability)
    : parts_(std::make_unique<Parts>()) {
  Parts& parts = *parts_;
  parts.graph.set_io_data_type(type_of(path.storage))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT)
      .set_sm_version(capability);
  const Signature signature = attention.signature(path);
  for (const TensorSpec& spec : signature.inputs)
    parts.inputs.emplace_back(spec.name, parts.new_input(spec));
  const auto input = [&](std::size_t i) { return parts.inputs[i].second; };

  std::array<Node, 2> results;
  if (path.is_fp8()) {
    const auto scalar = [](const char* name) { return TensorSpec{name, DType::fp32, {1}}; };
    for (const char* name :
         {"descale_q", "descale_k", "descale_v", "descale_s", "scale_s", "scale_o"}) {
      parts.scalars.push_back(parts.new_input(scalar(name)));
    }
    const std::vector<Node> scales = parts.scalars;
    const auto all =
        parts.graph.sdpa_fp8(input(0), input(1), input(2), scales[0], scales[1], scales[2],
                             scales[3], scales[4], scales[5], attributes_of(attention));
    results = {all[0], all[1]};
    parts.scalars.push_back(Parts::shaped(all[2], scalar("amax_s")));
    parts.scalars.push_back(Parts::shaped(all[3], scalar("amax_o")));
    all[2]->set_output(true);
    all[3]->set_output(true);
  } else {
    results = parts.graph.sdpa(input(0), input(1), input(2), attributes_of(attention));
  }
  for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
    results[i]->set_output(true);
    parts.outputs.emplace_back(signature.outputs[i].name,
                               Parts::shaped(results[i], signature.outputs[i]));
  }
}

AttentionGraph::~AttentionGraph() = default;

std::optional<Unsupported> AttentionGraph::validate() {
  return declined(parts_->graph.validate(), "validate");
}

std::optional<Unsupported> AttentionGraph::build() {
  fe::graph::Graph& graph = parts_->graph;
  if (auto refusal = validate()) return refusal;
  if (auto refusal = declined(graph.build_operation_graph(handle()), "build_operation_graph"))
    return refusal;
  if (auto refusal =
          declined(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}),
                   "create_execution_plans")) {
    return refusal;
  }
  // These two try every engine, and keep no reason. The first engine, tried alone, gives its own.
  fe::error_t result = graph.check_support();
  if (result.is_good()) result = graph.build_plans();
  if (result.is_good()) return {};
  if (auto refusal = declined(graph.build_plan_at_index(0), "build_plan_at_index")) return refusal;
  return declined(result, "check_support or build_plans");
}

Computed AttentionGraph::execute(const Tensors& inputs, const Tensors& outputs) {
  std::unordered_map<Node, void*> pointers;
  for (const auto& [name, node] : parts_->inputs) pointers[node] = inputs[name].data;
  for (const auto& [name, node] : parts_->outputs) pointers[node] = outputs[name].data;
  const auto scalars = allocate(Place::device, fp8_scalars.size() * scalar_spacing);
  for (std::size_t i = 0; i < parts_->scalars.size(); ++i) {
    void* place = pointers[parts_->scalars[i]] = scalars.get() + (i * scalar_spacing);
    check(cudaMemcpy(place, &fp8_scalars.at(i), sizeof(float), cudaMemcpyHostToDevice),
          "cudaMemcpy");
  }

  std::int64_t workspace_size = 0;
  require(parts_->graph.get_workspace_size(workspace_size), "get_workspace_size");
  const auto workspace = allocate(Place::device, workspace_size + 1);
  {
    const Timed timed;
    require(parts_->graph.execute(handle(), pointers, workspace.get()), "execute");
  }
  check(cudaDeviceSynchronize(), "the kernel");  // before the workspace goes
  std::string engine;
  require(parts_->graph.get_plan_name(engine), "get_plan_name");
  return {{{"engine", engine}}};
}

std::string cudnn_version() { return fmt::to_string(cudnnGetVersion()); }

Sweep cudnn_claims(const Path& path, int capability) {
  Sweep sweep = {{"kv_groups", {"1", "2", "3"}},
                 {"causal", {"none", "top_left", "bottom_right"}},
                 {"window", {"none", "none", "none", "5", "128", "200"}},
                 {"scale", {"none", "0.05", "0.3"}},
                 {"lse", {"false", "true"}},
                 {"layout", {"bhld", "blhd"}},
                 {"pad", {"0", "16"}},
                 {"dim", {}, path.is_fp8() ? 16 : 8}};
  if (!path.is_fp8()) return sweep;
  // Before Blackwell, FP8 has neither a 16-bit result nor the bottom-right mask.
  sweep.push_back({"out_dtype", {"e4m3fn"}});
  if (capability >= 100) {
    sweep.back().values.emplace_back("none");
  } else {
    sweep[1].values.pop_back();
  }
  return sweep;
}

}  // namespace opdiff::cuda
