#include <opdiff/check/diagnose/diagnose.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/sums.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <tuple>

namespace opdiff {
namespace {

using Clause = std::optional<std::string>;

/// Lost precision is spread over an output, and a slip is not.
bool is_widespread(const Inquiry& inquiry) {
  constexpr Index one_in = 50;
  const auto is_wide = [](const Errors& errors) {
    return std::ssize(errors.above(0)) * one_in >= std::ssize(errors.ratios);
  };
  return 2 * std::ranges::count_if(inquiry.errors, is_wide) > std::ssize(inquiry.errors);
}

/// Of the paths that pass every failure, the one that comes nearest to its limits.
const Path* tightest_path(const Inquiry& inquiry) {
  const Path& declared = inquiry.witnesses[0]->c.path;
  const Path* tightest = nullptr;
  double closest = -1;
  for (const Path& path : all_paths()) {
    if (path.storage != declared.storage ||
        !inquiry.is_cured_by([&](Evidence& evidence) { evidence.c.path = path; }))
      continue;
    double share = 0;
    for (std::size_t i = 0; i < inquiry.failures.size() && share <= 1; ++i) {
      Evidence moved = *inquiry.failures[i];
      moved.c.path = path;
      share = std::max(share, worst_share(judge_again(inquiry.op, moved)));
    }
    if (share <= 1 && share > closest) std::tie(tightest, closest) = std::pair(&path, share);
  }
  return tightest;
}

/// Whether the kernel is sound on inputs that are first rounded to fewer bits.
Clause rounded_inputs(const Inquiry& inquiry) {
  using enum DType;
  const Evidence& example = *inquiry.witnesses[0];
  std::vector<std::vector<std::string>> choices(1);
  for (const TensorSpec& spec : inquiry.op.definition.signature(example.c).inputs) {
    if (is_integer(spec.dtype)) continue;
    choices.push_back({spec.name});
    if (spec.shape.size() > 1 && !spec.is_auxiliary && choices[0].size() < 2)
      choices[0].push_back(spec.name);
  }
  for (const Conversion conversion : {Conversion{tf32},
                                      {tf32, Rounding::toward_zero},
                                      {tf32, Rounding::ties_away},
                                      {fp16},
                                      {bf16},
                                      {bf16, Rounding::toward_zero},
                                      {e4m3fn}}) {
    for (const std::vector<std::string>& names : choices) {
      const auto round = [&](Evidence& evidence) {
        for (const std::string& name : names) {
          const Tensor* tensor = evidence.inputs.find(name);
          if (tensor == nullptr ||
              format_of(tensor->dtype).mantissa_bits <= format_of(conversion.dtype).mantissa_bits)
            continue;
          std::vector<double> values = read_values(*tensor);
          round_values(conversion, values.data(), values.size());
          evidence.inputs.assign(name, make_tensor(DType::fp64, tensor->shape, values));
        }
      };
      if (inquiry.is_cured_by(round))
        return fmt::format("it keeps {} mantissa bits of {} ({})",
                           format_of(conversion.dtype).mantissa_bits, fmt::join(names, " and "),
                           name_of(conversion));
    }
  }
  return {};
}

Clause narrow_results(const Inquiry& inquiry) {
  for (const DType dtype : {DType::e4m3fn, DType::bf16, DType::tf32}) {
    const auto is_held = [&](const Errors& errors) {
      std::vector<double> values = errors.observed;
      round_values({dtype}, values.data(), values.size());
      return !is_integer(errors.spec.dtype) &&
             format_of(errors.spec.dtype).mantissa_bits > format_of(dtype).mantissa_bits &&
             values == errors.observed && errors.relative() < 2 * format_of(dtype).epsilon();
    };
    if (inquiry.errors.back().observed.size() >= margins::least_count &&
        std::ranges::all_of(inquiry.errors, is_held)) {
      return fmt::format("{} holds only {} mantissa bits", inquiry.errors[0].spec.name,
                         format_of(dtype).mantissa_bits);
    }
  }
  return {};
}

/// The median over the witnesses of the first family, where the sums do not stall.
template <class Measure>
std::optional<double> typical(const Inquiry& inquiry, const Measure& measure) {
  std::vector<double> values;
  for (std::size_t i = 0; i < inquiry.witnesses.size(); ++i) {
    if (inquiry.witnesses[i]->c.inputs != name_of(inquiry.op.fixtures.families[0])) continue;
    if (const double value = measure(*inquiry.witnesses[i], inquiry.errors[i]);
        std::isfinite(value))
      values.push_back(value);
  }
  if (values.empty()) return {};
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Clause bits_kept(const Inquiry& inquiry) {
  const auto bits = typical(
      inquiry, [](const Evidence&, const Errors& errors) { return -std::log2(errors.relative()); });
  if (!bits) return {};
  std::string words = fmt::format("its results are good to about {:.0f} bits", *bits);
  if (!inquiry.op.accumulator_bits) return words;
  const auto of_sums = typical(inquiry, [&](const Evidence& e, const Errors&) {
    return inquiry.op.accumulator_bits(e.c, e.inputs, e.outputs);
  });
  const auto shrinkage = typical(inquiry, [](const Evidence&, const Errors& errors) {
    return (1 - errors.gain(0, std::ssize(errors.observed))) / errors.relative();
  });
  if (!of_sums) return words;
  return words + fmt::format(", as with a running sum of about {:.0f}{}", *of_sums,
                             shrinkage.value_or(0) > 0.3 ? " that is cut toward zero" : "");
}

bool is_rowwise(const Errors& errors) {
  const Index length = errors.spec.shape.back();
  Errors levelled = errors;
  for (Index first = 0; first < std::ssize(errors.observed); first += length) {
    const double gain = errors.gain(first, length);
    for (Index i = first; i < first + length; ++i) levelled.observed[i] /= gain;
  }
  return levelled.relative() <
         std::max(errors.relative() / 4, format_of(errors.spec.dtype).epsilon() / 3);
}

/// With every exact check passed: errors that stay small on all inputs, or that only a shared mean
/// brings out. A wrong formula breaks out somewhere, unless each element has one of its own.
Clause small_everywhere(const Inquiry& inquiry) {
  const auto has_a_mean = [](std::string_view family) {
    return family == name_of(Family::same_sign) || family == name_of(Family::large_mean);
  };
  const auto is_finite = [](const Errors& errors) { return std::isfinite(errors.relative()); };
  if (!inquiry.probes_ran || !std::ranges::all_of(inquiry.errors, is_finite)) return {};
  if (inquiry.first_family_passed && std::ranges::all_of(inquiry.failed_families, has_a_mean))
    return "it fails only where values share a mean, as sums that cancel or are biased do";
  constexpr double small = 0x1p-4;
  double worst = 0;
  for (std::size_t i = 0; i < inquiry.witnesses.size(); ++i) {
    if (!has_a_mean(inquiry.witnesses[i]->c.inputs))
      worst = std::max(worst, inquiry.errors[i].relative());
  }
  const Evidence& example = *inquiry.witnesses.back();
  const bool is_elementwise = std::ranges::all_of(example.inputs, [&](const NamedTensor& input) {
    return input.tensor.shape == inquiry.errors.back().spec.shape;
  });
  if (worst > small || (is_elementwise && !std::ranges::all_of(inquiry.errors, is_rowwise)))
    return {};
  if (!inquiry.first_family_passed) return bits_kept(inquiry);
  return {};
}

}  // namespace

std::optional<Diagnosis> by_arithmetic(const Inquiry& inquiry) {
  if (inquiry.probes_failed) return {};
  const bool is_wide = is_widespread(inquiry);
  Clause measured = rounded_inputs(inquiry);
  if (!measured) measured = narrow_results(inquiry);
  const Path* path = is_wide || inquiry.op.rule ? tightest_path(inquiry) : nullptr;
  if (!measured && is_wide && !inquiry.op.rule)
    measured = path != nullptr && !inquiry.first_family_passed ? bits_kept(inquiry)
                                                               : small_everywhere(inquiry);
  const std::string_view declared = inquiry.witnesses[0]->c.path.name;
  if (path != nullptr) {
    return Diagnosis{Kind::precision,
                     fmt::format("declared {}, behaves as {}{}", declared, path->name,
                                 measured ? ": " + *measured : ""),
                     fmt::format("path={}", path->name)};
  }
  if (!measured) return {};
  return Diagnosis{Kind::precision, fmt::format("loses more than {} or any looser path admits: {}",
                                                declared, *measured)};
}

}  // namespace opdiff
