// opdiff in GoogleTest: a test for each case of a kernel, and a matcher. See docs/googletest.md.
#pragma once

#include <opdiff/check/formula.h>
#include <opdiff/check/units.h>
#include <opdiff/check/verify.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/report/text.h>
#include <opdiff/targets/own/typed.h>

#include <gtest/gtest.h>

#include <ostream>

/// OPDIFF_TEST(Suite, Name, [an Operator,] "gemm path=fp32", lambda) registers Suite.Name/CASE.
#define OPDIFF_TEST(suite, name, ...) \
  OPDIFF_TESTS_ON(::opdiff::gtest::OnHost, suite, name, __VA_ARGS__)

#define OPDIFF_TESTS_ON(Place, suite, name, ...)                    \
  [[maybe_unused]] static const bool opdiff_test_##suite##_##name = \
      ::opdiff::gtest::add_tests<Place>({#suite, #name, __FILE__, __LINE__}, __VA_ARGS__)

namespace opdiff {
namespace gtest {

struct Site {
  const char* suite;
  const char* name;
  const char* file;
  int line;
};

struct OnHost {
  /// Why no test can run here; empty if they can.
  static std::string absence() { return ""; }

  template <class Function>
  static Outcome run(const Function& function, const Call& call) {
    return call_typed(function, call);
  }
};

class CaseTest : public testing::Test {
 public:
  CaseTest(const Site& site, Unit unit, std::string (*absence)())
      : site_(site), unit_(std::move(unit)), absence_(absence) {}

 private:
  void TestBody() override {
    if (const std::string reason = absence_(); !reason.empty()) GTEST_SKIP() << reason;
    const FloatMode mode;
    Report report = unit_.run();
    report.reproduce =
        "the case {}, with --gtest_filter=" + std::string(site_.suite) + '.' + unit_.name;
    if (report.verdict() == Verdict::passed) return;
    if (report.verdict() == Verdict::unjudged && unit_.may_skip) GTEST_SKIP() << report.cause();
    ADD_FAILURE_AT(site_.file, site_.line) << to_text(report);
  }

  Site site_;
  Unit unit_;
  std::string (*absence_)();
};

template <class Place, class Lambda>
bool add_tests(const Site& site, const Operator* op, std::string_view statement,
               const Lambda& lambda) {
  const auto run = [function = std::function(lambda)](const Call& call) {
    return Place::run(function, call);
  };
  for (Unit& unit : units_of(site.name, statement, run, op)) {
    unit.name = site.name + ('/' + unit.name);
    // A statement that is wrong fails on any machine.
    const auto absence = unit.is_error ? OnHost::absence : Place::absence;
    testing::RegisterTest(site.suite, unit.name.c_str(), nullptr, nullptr, site.file, site.line,
                          [=]() -> testing::Test* { return new CaseTest(site, unit, absence); });
  }
  return true;
}

template <class Place, class Lambda>
bool add_tests(const Site& site, std::string_view statement, const Lambda& lambda) {
  return add_tests<Place>(site, nullptr, statement, lambda);
}

/// The operator must be a variable that outlives the tests.
template <class Place, class Given, class Lambda>
bool add_tests(const Site& site, Given& op, std::string_view statement, const Lambda& lambda) {
  return add_tests<Place>(site, static_cast<const Operator*>(&op), statement, lambda);
}

class ResultMatcher {
 public:
  using is_gtest_matcher = void;  // NOLINT(readability-identifier-naming)

  ResultMatcher(const Operator* op, std::string statement, std::vector<Tensor> inputs)
      : op_(op), statement_(std::move(statement)), inputs_(std::move(inputs)) {}

  // NOLINTBEGIN(readability-identifier-naming): GoogleTest calls these.
  bool MatchAndExplain(const std::vector<Tensor>& outputs, std::ostream* explanation) const {
    const FloatMode mode;
    std::vector<Returned> results;
    results.reserve(outputs.size());
    for (const Tensor& output : outputs) results.push_back({output, ""});
    const Statement statement = parse_statement(statement_);
    const Report report = verify(op_ != nullptr ? *op_ : find_operator(statement.op), statement,
                                 {inputs_, {}}, results);
    if (explanation != nullptr) *explanation << '\n' << to_text(report);
    return report.verdict() == Verdict::passed;
  }
  bool MatchAndExplain(const Tensor& output, std::ostream* explanation) const {
    return MatchAndExplain(std::vector<Tensor>{output}, explanation);
  }
  void DescribeTo(std::ostream* stream) const { *stream << "is a sound result of " << statement_; }
  void DescribeNegationTo(std::ostream* stream) const {
    *stream << "is no sound result of " << statement_;
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  const Operator* op_;
  std::string statement_;
  std::vector<Tensor> inputs_;
};

}  // namespace gtest

// NOLINTBEGIN(readability-identifier-naming): named as GoogleTest names its own.

/// EXPECT_THAT(tensor_at(c, {m, n}), IsResultOf("gemm", {tensor_at(a, {m, k}), tensor_at(b, {k,
/// n})}))
inline gtest::ResultMatcher IsResultOf(std::string statement, std::vector<Tensor> inputs) {
  return {nullptr, std::move(statement), std::move(inputs)};
}

inline gtest::ResultMatcher IsResultOf(const Operator& op, std::string statement,
                                       std::vector<Tensor> inputs) {
  return {&op, std::move(statement), std::move(inputs)};
}

inline void PrintTo(const Tensor& tensor, std::ostream* stream) {
  *stream << name_of(tensor.dtype) << ' ' << testing::PrintToString(tensor.shape);
}

// NOLINTEND(readability-identifier-naming)

}  // namespace opdiff
