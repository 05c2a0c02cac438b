// Attention as a cuDNN graph. The frontend's headers stay behind this one.
#pragma once

#include <opdiff/ops/attention.h>
#include <opdiff/targets/cuda/device.h>

namespace opdiff::cuda {

/// In each step, cuDNN's "not supported" comes back with its reason, and any other error is thrown.
class AttentionGraph {
 public:
  /// For a GPU of that compute capability.
  AttentionGraph(const Attention& attention, const Path& path, int capability);
  ~AttentionGraph();

  /// Needs no GPU.
  std::optional<Unsupported> validate();
  /// Validates, picks an engine, and compiles it.
  std::optional<Unsupported> build();
  Computed execute(const Tensors& inputs, const Tensors& outputs);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

std::string cudnn_version();

Sweep cudnn_claims(const Path& path, int capability);

}  // namespace opdiff::cuda
