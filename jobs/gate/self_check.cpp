#include <opdiff/jobs/gate/self_check.h>

#include <opdiff/check/judge.h>
#include <opdiff/check/run.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/sha256.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

/// The cases of those inputs, best first: small, but with no size of 1 that would hide a mix-up.
std::vector<Case> candidates(const SectionPlan& plan, std::string_view inputs) {
  constexpr double most_bytes = 0x1p20;
  std::vector<std::pair<double, const Case*>> scored;
  for (const Case& c : plan.cases) {
    if (c.inputs != inputs || c.part != 0) continue;
    const Signature signature = plan.op->definition.signature(c);
    double score = 0;
    for (const TensorSpec& spec : signature.inputs) {
      for (const Index size : spec.shape) score += std::log2(std::clamp<Index>(size, 1, 32));
    }
    const double bytes = signature.memory_needed();
    scored.emplace_back(bytes > most_bytes ? -bytes : score - bytes / most_bytes, &c);
  }
  std::ranges::sort(scored, std::greater());
  std::vector<Case> cases;
  for (std::size_t i = 0; i < std::min<std::size_t>(scored.size(), 4); ++i)
    cases.push_back(*scored[i].second);
  return cases;
}

class SelfChecker {
 public:
  /// Throws `UsageError` with the cause, unless two cases pass.
  void add(const SectionPlan& plan) {
    const Fixtures& fixtures = plan.op->fixtures;
    const std::size_t before = result_.cases.size();
    last_case_.clear();
    for (const Probe& probe : fixtures.probes) {
      if (result_.cases.size() == before) judge_one(plan, probe.name);
    }
    for (const Family family : fixtures.families) {
      if (result_.cases.size() < before + 2) judge_one(plan, name_of(family));
    }
    // An operator may have only one kind of inputs.
    for (const std::string_view inputs : fixtures.input_names()) {
      if (result_.cases.size() < before + 2) judge_one(plan, inputs);
    }
    if (result_.cases.size() < before + 2) {
      throw UsageError(fmt::format("{} on {} could not be judged: {}", plan.kernel.op,
                                   plan.path.name, last_reason_));
    }
  }

  SelfCheck finish(std::string cause, std::string_view expected_hash) {
    if (cause.empty()) result_.hash = sha256(hashes_);
    if (cause.empty() && !expected_hash.empty() && result_.hash != expected_hash)
      cause =
          "the results are within tolerance, but their bits changed: the hash is " + result_.hash;
    result_.passed = cause.empty();
    result_.cause = std::move(cause);
    return result_;
  }

 private:
  void judge_one(const SectionPlan& plan, std::string_view inputs) {
    for (const Case& c : candidates(plan, inputs)) {
      if (to_text(c) == last_case_) continue;
      Trial trial(*plan.op, plan.kernel, c, 2);
      trial.call_kernel();
      const CaseResult judged = trial.judge();
      if (judged.status != Status::passed && judged.status != Status::failed) {
        last_reason_ = judged.reason;
        continue;
      }
      result_.cases.push_back(last_case_ = judged.text);
      if (judged.status == Status::failed)
        throw UsageError(fmt::format("{}: {}", judged.text, judged.findings.at(0).message));
      for (const auto& [name, tensor] : *trial.outputs()) {
        const Tensor elements = contiguous(tensor);
        hashes_ += sha256({elements.as<const char>(), elements.bytes()});
      }
      return;
    }
  }

  SelfCheck result_;
  std::string hashes_;
  std::string last_case_;
  std::string last_reason_ = "it has too few cases";
};

}  // namespace

SelfCheck self_check(const std::vector<EngineKernel>& kernels, std::string_view expected_hash) {
  const FloatMode mode;
  SelfChecker checker;
  try {
    if (kernels.empty()) throw UsageError("no kernel was given");
    for (const EngineKernel& kernel : kernels) {
      const Statement statement = parse_statement(kernel.statement);
      if (statement.op.empty())
        throw UsageError("a statement starts with its operator, as in 'gemm path=bf16'");
      const Plan plan = make_plan({}, "engine", {{statement, kernel.run}});
      for (const SectionPlan& section : plan.sections) checker.add(section);
    }
  } catch (const std::exception& error) {
    return checker.finish(error.what(), "");
  }
  return checker.finish("", expected_hash);
}

}  // namespace opdiff
