// Every margin of the numeric verdict. docs/method.md explains how they fit together.
#pragma once

#include <opdiff/core/tensor.h>

namespace opdiff::margins {

/// Rows on which the emulations run.
constexpr Index sample_rows = 16;

/// Times the fp32 spread: the order of a sum and the quality of libm vary widely.
constexpr double wide = 4;
/// Times a narrow spread: a rounding to a narrow format is much the same in every kernel.
constexpr double narrow = 1.5;

/// The least fp32 spread, and the rms error of one rounding in units of the format's epsilon. The
/// sampled rows may happen to round exactly, so no spread is taken to be lower.
constexpr double wide_floor = 0x1p-24;
constexpr double one_rounding = 0.21;
/// A serial fp32 sum of n terms errs by this many times sqrt(n) the least spread.
constexpr double per_root_term = 0.25;

/// One that is cut toward zero at every step, as on a tensor core, by this many times n.
constexpr double per_cut_term = 1.0 / 64;

/// With no model of an operator, an element's scale is how far it moves over this many shakes of
/// the inputs. So few can miss by the next factor, and no scale is taken to be less than a share of
/// what is typical of its row and column.
constexpr Index shakes = 6;
constexpr double unlucky_shakes = 2;
constexpr double share_of_typical = 0.25;
/// A long axis need not be summed at all, and no kernel sums more than this in one chain.
constexpr double longest_assumed_sum = 16384;
/// A reference that errs by up to this many times the least tolerance needs no closer look. One
/// whose spread is over the next times the floor, or over that share of the scale, is no measure of
/// rounding.
constexpr double plainly_accurate = 8;
constexpr double most_own_error = 1024;
constexpr double most_own_share = 0.1;
/// The most that a narrow rounding is taken to be amplified, over the size of a row's results.
constexpr double most_amplified = 4;
/// How near a jump, relative to the inputs, a few fp32 roundings can carry a kernel across it. What
/// is below the next share of a jump counts as nothing beside it. Ties get up to that many shakes.
constexpr double fp32_jump_reach = 0x1p-19;
constexpr double jump_share = 0.25;
constexpr Index most_shakes = 128;

/// The relative error of an approximate tanh or activation, and how many roundings of a row's
/// statistics an eager kernel is taken to make: enough for two that both err their most.
constexpr double approximate = 0x1p-10;
constexpr double shared_roundings = 6;

/// How far a few fp32 operations can move a value on which a choice turns, such as a quotient that
/// becomes a code or a score that picks an expert; and a logarithm that becomes an exponent.
constexpr double fp32_choice = 0x1p-21;
constexpr double fp32_logarithm = 0x1p-19;
/// A quantiser may raise a block's maximum to this, so as not to divide by 0.
constexpr double least_maximum = 0x1p-30;

/// A few elements may err far more than the sample's rms, as the diagonal of a Gram matrix does. A
/// spread is at least its largest error over this; Gaussian errors in a sample stay below it.
constexpr double peak_to_rms = 4;

/// Limits on excess error over allowance.
constexpr double peak = 8;
constexpr double rms = 1;
/// Fewer elements, or rows, are too few for an rms or a gain.
constexpr Index least_count = 16;

/// The share of each limit up to which a screen may stand in for the real expectation. The rest is
/// for its products in fp32, which as a sound kernel take about 1 / `wide` of a limit. A trivial
/// output must miss its peak limit by the next factor.
constexpr double screened = 0.7;
constexpr double screen_berth = 8;

/// Standard errors by which the mean gain may stray.
constexpr double mean_gain = 6;
/// Times the emulations' own mean gain: a kernel shares its cause, not its exact size.
constexpr double own_gain = 2;
/// A narrow bias may decide ties within this share of the narrow rms, however small the emulations'
/// own.
constexpr double tie_reach = 1.0 / 16;
/// Times the rms of the row gains that sound rounding gives.
constexpr double row_gain = 3;

}  // namespace opdiff::margins
