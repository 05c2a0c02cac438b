// A check of an engine's own kernels that is quick enough for every start. It compiles as C++17.
#pragma once

#include <opdiff/targets/own/typed.h>

namespace opdiff {

/// A statement, such as "gemm path=fp32 axes.b=n,k", and a function as OPDIFF_TEST takes it.
struct EngineKernel {
  template <class Lambda>
  EngineKernel(std::string text, const Lambda& lambda)
      : statement(std::move(text)),
        run([function = std::function(std::decay_t<Lambda>(lambda))](const Call& call) {
          return call_typed(function, call);
        }) {}

  std::string statement;
  std::function<Outcome(const Call&)> run;
};

struct SelfCheck {
  bool passed = false;
  std::string cause;               ///< one sentence on why it did not
  std::vector<std::string> cases;  ///< those that were judged
  std::string hash;                ///< SHA-256 of their results

  explicit operator bool() const { return passed; }
};

/// Judges two small cases on each kernel and path: one that is exact, and one of random values.
/// Unless `expected_hash` is empty, the bits must be those of an earlier `hash` as well. It throws
/// nothing, and calls the kernels on this thread alone.
SelfCheck self_check(const std::vector<EngineKernel>& kernels, std::string_view expected_hash = "");

}  // namespace opdiff
