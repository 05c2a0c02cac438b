#pragma once

#include <opdiff/tolerance/expectation.h>

namespace opdiff {

/// The peak and the rms of excess error over allowance, the mean gain, and the rms of the row
/// gains. A statistic is left out where there are too few elements or rows for it.
Measurement measure(const Expectation& expectation, const Tensor& output);

bool passes(const Measurement& measurement);
/// Whether no statistic uses more than that share of its limit.
bool passes_within(double share, const Measurement& measurement);

/// Per element: max(0, |out - ref| - half an ulp of out) / allowance. Infinite for a NaN or an
/// infinity that the rounded reference does not have.
std::vector<double> excess_ratios(const Expectation& expectation, const Tensor& output);

/// Whether two results of the last row are so far apart that no constant output can pass, even
/// if the allowances were `berth` times as wide.
bool rejects_constants(const Expectation& expectation, double berth = 1);

/// The same for whether an element of the output's last row is past the peak limit.
bool rejects_last_row(const Expectation& expectation, const Tensor& output, double berth = 1);

/// The same verdict as `measure`, but it stops at the first element that decides it.
bool rejects(const Expectation& expectation, const Tensor& output);

}  // namespace opdiff
