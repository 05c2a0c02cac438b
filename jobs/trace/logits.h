// What the two runs would predict.
#pragma once

#include <opdiff/jobs/trace/align.h>

namespace opdiff::trace {

/// A position at which the two pick different tokens.
struct Disagreement {
  Index step;
  Index position;  ///< counted over all of the step's sequences
  Index reference_token;
  Index target_token;
  double gap;                   ///< between those two in the reference
  double size;                  ///< of the larger
  double spread;                ///< the standard deviation of the reference's logits there
  double own;                   ///< that of the target's errors
  std::optional<double> noise;  ///< that of the noise run's
};

struct Logits {
  std::string name;
  Index positions = 0;
  Index agreeing = 0;
  double total_kl = 0;  ///< KL(reference || target), in nats
  double largest_kl = 0;
  std::optional<Disagreement> first;

  void add(const Pair& pair, Index step);
};

}  // namespace opdiff::trace
