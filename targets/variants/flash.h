#pragma once

#include <opdiff/targets/variants/specimen.h>

#include <cmath>

namespace opdiff::variants {

/// Dense attention by tiles of keys, with each step open to replacement.
struct FlashSteps {
  Index tile = 64;
  Index splits = 1;        ///< each takes a run of tiles, and their results are merged
  bool backwards = false;  ///< from the last tile to the first
  float lazy = 0;          ///< the running maximum moves only when it is passed by more
  float first_maximum = -std::numeric_limits<float>::infinity();
  bool rescales_output = true;
  bool rescales_sum = true;
  bool sink_in_each_split = false;
  DType of_scores = DType::fp32;
  DType of_maximum = DType::fp32;  ///< in the correction alone
  DType of_partials = DType::fp32;
  std::optional<DType> of_probabilities;  ///< if not as the path allows
  std::optional<Conversion> of_output;    ///< of the running output, after each tile
  std::function<float(float)> exp = [](float x) { return std::exp(x); };
  std::function<float(float, float)> divide = std::divides<>();
  /// Gets a scaled score, and how far its key lies behind the query's own. It masks and caps.
  std::function<float(const Attention&, float score, Index behind, Index key)> score;
};

float usual_score(const Attention& attention, float score, Index behind, Index key);

void flash(const cpu::Call<Attention>& call, const FlashSteps& steps);

}  // namespace opdiff::variants
