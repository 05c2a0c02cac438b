// One metric before and after, as plain data.
#pragma once

#include <opdiff/core/document.h>
#include <opdiff/jobs/quality/names.h>
#include <opdiff/jobs/quality/welch.h>

namespace opdiff::quality {

/// With fewer, a spread is little more than a guess.
constexpr int least_repeats = 3;

enum class Standing : std::uint8_t { unknown, none_shown, explained, unresolved };

struct Interval {
  double low;
  double high;
};

struct Comparison {
  std::string name;
  std::vector<double> before;
  std::vector<double> after;
  Better better = Better::unknown;
  std::optional<double> allowance;   ///< in the scores' own units
  double sampling = 0;               ///< the task's own standard error, if it is given
  std::optional<Interval> interval;  ///< of after less before
  Verdict verdict = Verdict::unjudged;
  std::string reason;
  Standing standing = Standing::unknown;

  [[nodiscard]] double change() const { return sample_of(after).mean - sample_of(before).mean; }
};

/// `records` has a check for each sign-off record.
Document document_of(const std::vector<Comparison>& comparisons, const std::vector<Check>& records,
                     double confidence);

}  // namespace opdiff::quality
