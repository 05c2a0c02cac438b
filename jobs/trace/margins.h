// Every margin of a trace's verdict. docs/trace-method.md has the measurements behind them.
#pragma once

#include <opdiff/core/tensor.h>

namespace opdiff::trace::margins {

/// An element above this many times its row's mean size is an outlier, and counts as no more.
constexpr float outlier = 4;
/// A row this close to the one before it repeats it, and their errors rise and fall together.
constexpr float repeat = 0.25;

/// The least noise, in roundings. In a wide format the order of a sum outweighs a rounding.
constexpr double narrow_floor = 1.5;
constexpr double wide_floor = 16;

/// The median of n distinct rows may err growth + (scatter + instability / n) / sqrt(n) times what
/// came before it. Single tokens can be far less stable than most.
constexpr double growth = 2.5;
constexpr double scatter = 6;
constexpr double instability = 12;
/// Times that limit: for the upper quartile of the rows, for the gain that they share, which
/// rounding mostly cancels out of, and for the worst channel.
constexpr double quartile = 1.3;
constexpr double gain = 1.0 / 3;
constexpr double channel = 3;
/// The worst row, against its own past.
constexpr double row = 24;
/// The finer the format, the further a fault lies above its noise, which leaves room for layers
/// that amplify it: in the median and the quartile, and for one row or channel alone.
constexpr double fp16_spare = 1.5;
constexpr double wide_spare = 3;
constexpr double wide_tail = 8;

/// Nothing tells yet how much a new kind of tensor amplifies noise, nor how much grew unseen in
/// layers that were left out. The second is the root of their number, up to this.
constexpr double new_kind = 2;
constexpr double most_unseen = 4;
/// Beyond this typical error a tensor has little of the reference in it, however slowly it grew.
constexpr double unrelated = 0.5;

/// Tokens whose choice was tipped reach the others through attention, which may raise the median
/// row to this many times its limit.
constexpr double beside_tipped = 3;

/// How far the target's past may raise the band above a noise run's. One that only perturbs the
/// inputs lacks the roundings of every later step.
constexpr double over_noise = 3;
constexpr double over_perturbation = 8;

/// In roundings: a stored weight or a sum, element by element; and a call with unseen formats.
constexpr double exact = 2.5;
constexpr double unseen_formats = 8;
/// A tolerance is linear in the rounding, and a softmax is not. Where one rounding can move a score
/// by the first of these, single elements jump; by the second, any key may win.
constexpr double coarse_scores = 1;
constexpr double lost_scores = 16;
/// The rows on which a call is judged, and how many of them are the worst.
constexpr Index sample_rows = 32;
constexpr Index worst_rows = 8;

/// Two logits are nearly tied within this many times the noise of one.
constexpr double near_tie = 6;

}  // namespace opdiff::trace::margins
