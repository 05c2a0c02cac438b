// Judges outputs that are already there, whoever made the inputs.
#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/core/report.h>
#include <opdiff/ops/signature.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

/// One finding of each kind for each tensor, however many repeats show it.
void add_finding(CaseResult& result, Finding finding);

/// Adds a measurement for each expectation, and a finding for each that fails.
void judge_numerics(const Signature& signature, const Expectations& expectations,
                    const Tensors& outputs, CaseResult& result);

/// Whether the operator's screen shows that the outputs pass, in a case that could have failed. If
/// so, it adds the measurements. `essential` is as for `set_status`.
bool passes_screen(const Operator& op, const Case& c, const Tensors& inputs,
                   const Tensors& essential, const Tensors& outputs, CaseResult& result);

/// The same for an operator that has a rule. It gives a reason to mistrust the case if every input
/// is degenerate.
void judge_by_rule(const Operator& op, const Case& c, const Signature& signature,
                   const Tensors& inputs, const Tensors& outputs, CaseResult& result);

/// Sets the status. With no finding, the case is mistrusted if one of `essential` is degenerate, or
/// if zeros, a constant or a copy of an input would pass as well.
void set_status(const Tensors& inputs, const Tensors& essential, const Expectations& expectations,
                CaseResult& result);

}  // namespace opdiff
