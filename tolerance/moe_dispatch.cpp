#include <opdiff/tolerance/moe.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/moe.h>

#include <fmt/format.h>

#include <atomic>
#include <cstring>

namespace opdiff {
namespace {

std::vector<Index> unequal(const Matrix& observed, const MatrixView& expected) {
  std::vector<Index> wrong;
  for (Index i = 0; i < observed.size(); ++i) {
    const double value = expected.data()[i];
    if (observed(i) != value && !(std::isnan(value) && std::isnan(observed(i)))) wrong.push_back(i);
  }
  return wrong;
}

std::optional<Mismatch> judge_ranges(const MoeDispatch& dispatch, const Tensors& inputs,
                                     const Tensors& outputs, const Tensors& expected) {
  const Matrix counts = to_matrix(outputs["counts"]);
  const auto right = as_matrix(expected["counts"]);
  if (std::vector<Index> wrong = unequal(counts, right); !wrong.empty()) {
    const auto unrouted = static_cast<double>((to_matrix(inputs["ids"]) < 0).count());
    const bool takes_unrouted = unrouted > 0 && counts.sum() - right.sum() == unrouted;
    return Mismatch{
        takes_unrouted ? Kind::mask : Kind::layout,
        fmt::format("counts {} rows for expert {}, which has {}{}", counts(wrong[0]), wrong[0],
                    right(wrong[0]), takes_unrouted ? ": the unrouted slots are counted" : ""),
        "counts", wrong};
  }
  const Matrix offsets = to_matrix(outputs["offsets"]);
  std::vector<Index> wrong = unequal(offsets, as_matrix(expected["offsets"]));
  if (wrong.empty()) return {};
  return Mismatch{Kind::offset,
                  fmt::format("offsets[{}] is {}; with expert_alignment={} it is {}", wrong[0],
                              offsets(wrong[0]), dispatch.expert_alignment,
                              as_matrix(expected["offsets"])(wrong[0])),
                  "offsets", wrong};
}

std::optional<Mismatch> judge_rows(const MoeDispatch& dispatch, const Tensor& given_ids,
                                   const Matrix& rows, const MatrixView& in_order) {
  const auto [offsets, counts] = dispatch.ranges(given_ids);
  const Matrix ids = to_matrix(given_ids);
  std::vector<bool> taken(dispatch.slots());
  Mismatch mismatch{Kind::layout, "", "rows"};
  for (Index i = 0; i < ids.size(); ++i) {
    const auto expert = static_cast<Index>(ids(i));
    const auto row = static_cast<Index>(rows(i));
    std::string objection;
    if (expert < 0) {
      if (row != -1) objection = "but is unrouted";
    } else if (row < offsets[expert] || row >= offsets[expert] + counts[expert]) {
      objection = fmt::format("outside expert {}'s rows {}..{}", expert, offsets[expert],
                              offsets[expert] + counts[expert] - 1);
    } else if (taken[row]) {
      objection = "as another slot does";
    } else {
      taken[row] = true;
      if (dispatch.stable && rows(i) != in_order.data()[i])
        objection = "out of the tokens' order, and stable=true is declared";
    }
    if (objection.empty()) continue;
    if (mismatch.elements.empty())
      mismatch.message = fmt::format("slot {} of token {} goes to row {}, {}", i % dispatch.top_k,
                                     i / dispatch.top_k, row, objection);
    mismatch.elements.push_back(i);
  }
  return mismatch.elements.empty() ? std::nullopt : std::optional(mismatch);
}

/// Whether every row has the very bits of its token, or of zeros.
bool holds_copies(const Tensor& given_y, const Tensor& given_x, const std::vector<Index>& tokens) {
  const auto by_rows = [](const Tensor& all) { return all.strides[1] == 1 ? all : copy_of(all); };
  const Tensor x = by_rows(given_x);
  const Tensor y = by_rows(given_y);
  const auto width = static_cast<Index>(size_of(x.dtype));
  const std::vector<std::byte> zeros(x.shape[1] * width);
  std::atomic<bool> holds = x.dtype == y.dtype;
  parallel_ranges(y.shape[0], ceil_div(1 << 18, y.shape[1]), [&](Index first, Index count) {
    for (Index row = first; row < first + count && holds; ++row) {
      const std::byte* due =
          tokens[row] < 0 ? zeros.data() : x.data + (tokens[row] * x.strides[0] * width);
      if (std::memcmp(y.data + (row * y.strides[0] * width), due, zeros.size()) != 0) holds = false;
    }
  });
  return holds;
}

}  // namespace

Ruling rule_on_dispatch(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const auto dispatch = read<MoeDispatch>(c);
  Ruling ruling{{}, dispatch_places(dispatch, inputs["ids"])};
  const Matrix rows = to_matrix(outputs["rows"]);
  ruling.mismatch = judge_ranges(dispatch, inputs, outputs, ruling.expected);
  if (!ruling.mismatch)
    ruling.mismatch = judge_rows(dispatch, inputs["ids"], rows, as_matrix(ruling.expected["rows"]));
  if (ruling.mismatch) return ruling;

  // The kernel's order uses the same rows as the reference's.
  const std::vector<Index> tokens = tokens_sent(dispatch, outputs["rows"]);
  if (holds_copies(outputs["y"], inputs["x"], tokens)) return ruling;
  ruling.expected.assign("y", dispatched(inputs["x"], tokens));
  const std::vector<Index> wrong =
      unequal(to_matrix(outputs["y"]), as_matrix(ruling.expected["y"]));
  if (wrong.empty()) return ruling;
  const Index row = wrong[0] / dispatch.n;
  ruling.mismatch = {
      Kind::layout,
      tokens[row] >= 0
          ? fmt::format("row {} of y is no copy of token {}, which was sent there", row,
                        tokens[row])
          : fmt::format(
                "row {} of y is padding and is not 0; state padding=any if nothing reads it", row),
      "y", wrong};
  return ruling;
}

}  // namespace opdiff
