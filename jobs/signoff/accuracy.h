// How far results are from other results, as an rms relative to the fp64 result's.
#pragma once

#include <opdiff/check/section.h>

#include <map>

namespace opdiff {

struct Squares {
  double difference = 0;
  double norm = 0;
  Index count = 0;

  [[nodiscard]] double relative() const;
  Squares& operator+=(const Squares& other);
};

/// Over the elements where `reference` is finite. A NaN or an infinity in one of the two alone
/// makes the difference infinite.
Squares squares_between(const Tensor& one, const Tensor& another, const Tensor& reference);

/// For each output that `expectations` has.
std::vector<Squares> squares_between(const Tensors& one, const Tensors& another,
                                     const Expectations& expectations);

Tensors references_of(const Expectations& expectations);

/// Inputs as they might have been before they were rounded to their formats: each value is moved to
/// a random place among the numbers that round to it. Scales, tables and indices stay.
Tensors unquantised(const Operator& op, const Case& c, const Tensors& inputs);

/// The errors of many cases. Those with too few elements for an rms count together as one. The
/// figures do not depend on the order in which cases are added.
class ErrorTally {
 public:
  struct Entry {
    double error = 0;
    std::string case_text;
  };

  void add(const std::string& case_text, const std::vector<Squares>& outputs);

  [[nodiscard]] Index cases() const { return std::ssize(cases_); }
  [[nodiscard]] Entry largest() const;
  [[nodiscard]] double median() const;

 private:
  [[nodiscard]] std::vector<Entry> entries() const;

  std::map<std::string, std::vector<Squares>> cases_;
};

/// As in "0.31%", or "2.4e-07" below a thousandth of a percent.
std::string error_text(double error);

}  // namespace opdiff
