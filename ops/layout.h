#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/signature.h>

#include <string>
#include <vector>

namespace opdiff {

/// What every tensor starts at a multiple of, in bytes, unless a kernel states its own alignment.
constexpr Index usual_alignment = 64;

/// An offset that 32 signed bits cannot hold.
constexpr Index far_offset = Index{1} << 31;

/// Whether the tensor's outermost axis can be spread that far, by a stride that 32 bits do hold.
bool can_be_far(const TensorSpec& spec);

/// How a kernel wants its tensors in memory. It changes no value, so it is no part of a case.
struct Layout {
  /// By tensor: its axes in the kernel's order. With no name: of every tensor that has those axes.
  Sweep axes;
  /// The tensors that get padded strides; "true" stands for the main inputs.
  std::vector<std::string> strided;
  /// The inputs that hold results.
  std::vector<std::string> inplace;
  /// In bytes, of every row and tensor; 0 if it is not stated.
  Index alignment = 0;

  [[nodiscard]] bool is_stated() const;
  [[nodiscard]] Index step() const { return alignment == 0 ? usual_alignment : alignment; }

  /// The tensor's axes in the kernel's order. Throws `UsageError` for an axis that it lacks.
  [[nodiscard]] std::vector<std::size_t> order_of(const TensorSpec& spec) const;

  /// Whether the kernel takes any strides for that tensor.
  [[nodiscard]] bool is_strided(const TensorSpec& spec, const Signature& signature) const;
  /// The case's tensors as this kernel gets them. A case always gets the same strides.
  [[nodiscard]] Signature arrange(Signature signature, const Case& c) const;

  /// The sizes that must be multiples, for contiguous rows to be aligned.
  [[nodiscard]] Sweep multiples(const Signature& signature) const;

  /// Throws `UsageError` if it names a tensor or an axis that none of these calls has.
  void require_known(const std::vector<Signature>& signatures) const;
};

}  // namespace opdiff
