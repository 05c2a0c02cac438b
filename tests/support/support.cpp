#include "support/support.h"

#include <opdiff/core/threads.h>
#include <opdiff/report/text.h>
#include <opdiff/targets/registry.h>

#include <algorithm>
#include <cstdlib>

namespace opdiff::test {

Limits::Limits(SimdLevel level, int threads) {
  limit_simd(level);
  limit_threads(threads);
}

Limits::~Limits() {
  limit_simd(SimdLevel::avx512);
  limit_threads(0);
}

void WithTarget::require(std::string_view name) {
  try {
    load_target(name);
  } catch (const TargetAbsent& absence) {
    if (std::getenv("OPDIFF_TEST_ALL_TARGETS") != nullptr) FAIL() << absence.what();
    GTEST_SKIP() << absence.what();
  }
}

std::vector<SimdLevel> all_simd_levels() {
  return {SimdLevel::baseline, SimdLevel::sse4, SimdLevel::avx2, SimdLevel::avx512};
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "nothing was refused";
}

Kernel kernel_of(std::string_view target, std::string_view op) {
  for (const Kernel& kernel : load_target(target).kernels) {
    if (kernel.op == op) return kernel;
  }
  throw UsageError("the target has no such kernel");
}

Kernel cpu_then(std::string_view op,
                const std::function<void(const Tensors& inputs, const Tensors& outputs)>& after) {
  Kernel kernel = kernel_of("cpu", op);
  kernel.run = [after, sound = kernel.run](const Case& c, const Tensors& inputs,
                                           const Tensors& outputs) {
    Outcome outcome = sound(c, inputs, outputs);
    after(inputs, outputs);
    return outcome;
  };
  return kernel;
}

CaseResult judge(const Kernel& kernel, std::string_view case_text) {
  const Case c = read_case(case_text);
  return judge_case(find_operator(c.op), kernel, c);
}

Section quick_suite(const Kernel& kernel, std::string_view path,
                    const std::vector<std::string>& settings) {
  return run_section(plan_section("test", find_operator(kernel.op), kernel,
                                  {find_path(path), parse_sweep(settings)}));
}

std::vector<std::string> kinds_of(const CaseResult& result) {
  std::vector<std::string> kinds;
  kinds.reserve(result.findings.size());
  for (const Finding& finding : result.findings) kinds.emplace_back(name_of(finding.kind));
  return kinds;
}

std::string shown(const Section& section) { return section_text({}, section, Colour::off); }

void change_values(const Tensor& tensor, const std::function<double(Index, double)>& change) {
  std::vector<double> values = read_values(tensor);
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = change(i, values[i]);
  write_values(values.data(), tensor);
}

std::string test_name(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return text;
}

}  // namespace opdiff::test
