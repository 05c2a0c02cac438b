// The rules in common use, for the scoreboard.
#pragma once

#include <opdiff/check/section.h>

#include <array>

namespace opdiff {

constexpr std::array<std::string_view, 5> rival_names = {
    "assert_close defaults", "allclose at 1e-2", "twice the eager error", "ggml's NMSE",
    "DeepGEMM's 1e-3"};

/// Which rules object to a kernel on some case.
struct Objections {
  std::array<bool, rival_names.size()> on_gaussians{};
  std::array<bool, rival_names.size()> on_all_families{};
};

/// They get the plan's shapes and options, and zeros in the results. Against a faulty kernel, an
/// objection counts only where the rule accepts the sound one.
Objections ask_rivals(const SectionPlan& plan, bool is_faulty);

}  // namespace opdiff
