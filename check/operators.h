#pragma once

#include <opdiff/fixtures/fixtures.h>
#include <opdiff/ops/definition.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

/// All that it takes to judge one operator: its files in ops/, fixtures/, reference/ and
/// tolerance/.
struct Operator {
  Definition definition;
  Fixtures fixtures;
  std::function<Tensors(const Case&, const Tensors& inputs)> reference;
  std::function<Expectations(const Case&, const Tensors& inputs)> expectations;
  /// In place of `expectations`, where the outputs hold choices or codes.
  std::function<Ruling(const Case&, const Tensors& inputs, const Tensors& outputs)> rule;
  /// For a diagnosis: how many bits a kernel's running sums seem to keep. May be empty.
  std::function<double(const Case&, const Tensors& inputs, const Tensors& outputs)>
      accumulator_bits;
  /// Cheaper expectations, for `verify` to try first: an output that uses no more than
  /// `margins::screened` of them passes the real ones too. May be empty, or give none.
  std::function<Expectations(const Case&, const Tensors& inputs)> screen;
};

const std::vector<Operator>& all_operators();

/// Throws `UsageError` with the valid names.
const Operator& find_operator(std::string_view name);

/// The case in its one spelling. Throws `UsageError` unless it is a valid case of a known operator.
Case read_case(std::string_view text);
Case read_case(std::string_view text, const Operator& op);

}  // namespace opdiff
