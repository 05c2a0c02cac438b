#pragma once

#include <opdiff/check/judge.h>
#include <opdiff/check/run.h>
#include <opdiff/core/simd.h>
#include <opdiff/core/values.h>

#include <gmock/gmock.h>

namespace opdiff::test {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Lifts the limits on SIMD and threads when it goes out of scope.
class Limits {
 public:
  explicit Limits(SimdLevel level, int threads = 0);
  Limits(const Limits&) = delete;
  Limits& operator=(const Limits&) = delete;
  ~Limits();
};

class WithTarget : public testing::Test {
 protected:
  /// From `SetUp`: skips the test if the target is absent, unless OPDIFF_TEST_ALL_TARGETS is set.
  static void require(std::string_view name);
};

std::vector<SimdLevel> all_simd_levels();

/// The message of the `UsageError` that `action` throws.
std::string refusal(const std::function<void()>& action);

Kernel kernel_of(std::string_view target, std::string_view op);

/// The `cpu` kernel, with `after` applied to the tensors of each call.
Kernel cpu_then(std::string_view op,
                const std::function<void(const Tensors& inputs, const Tensors& outputs)>& after);

CaseResult judge(const Kernel& kernel, std::string_view case_text);

/// The quick tier. `settings` are as for --set.
Section quick_suite(const Kernel& kernel, std::string_view path,
                    const std::vector<std::string>& settings = {});

std::vector<std::string> kinds_of(const CaseResult& result);

/// The section as the terminal shows it, for the messages of failed tests.
std::string shown(const Section& section);

/// Rewrites the tensor with `change(flat index, value)`.
void change_values(const Tensor& tensor, const std::function<double(Index, double)>& change);

/// A name that GoogleTest accepts.
std::string test_name(std::string text);

}  // namespace opdiff::test
