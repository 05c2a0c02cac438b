// All that was found, between the comparison and its report.
#pragma once

#include <opdiff/jobs/trace/band.h>
#include <opdiff/jobs/trace/calls.h>
#include <opdiff/jobs/trace/logits.h>
#include <opdiff/jobs/trace/trace.h>

namespace opdiff::trace {

/// One tensor in one step.
struct Observation {
  Site site;
  Index step = 0;
  Distance distance;  ///< its rows are dropped when the step ends
  double worst = 0;
  std::optional<double> noise;  ///< the noise run's typical error
  bool is_as_noise = false;     ///< whether the noise run errs exactly as the target does
  Standing standing;
  OwnVerdict own;
  bool is_pooled = false;     ///< beyond the band only when all steps are taken together
  bool after_choice = false;  ///< an earlier choice, as of an expert, fell the other way

  [[nodiscard]] const Entry& entry() const { return *site.pair->entry; }
  [[nodiscard]] bool is_excused() const {
    return own.guilt == Guilt::cleared || own.guilt == Guilt::unstable;
  }
  [[nodiscard]] bool diverges() const;
};

/// A place where the target adds error of its own.
struct Divergence {
  const Observation* at;
  Account account;
  std::optional<double> added;
  std::string case_text;
  std::string replay;  ///< a command
};

struct Comparison {
  TraceRequest request;
  Trace reference;
  Trace target;
  std::optional<Trace> noise;
  Mapping mapping;
  Alignment alignment;
  Precisions precisions;
  std::vector<Observation> observations;  ///< in order
  Logits logits;
  std::vector<Divergence> divergences;  ///< the first, then the later ones that are its own
};

/// Fills in the divergences: names their causes, and exports the first.
void explain(Comparison& all);

Document document_of(const Comparison& all);

}  // namespace opdiff::trace
