#include "support/support.h"

#include <opdiff/targets/cuda/load.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/worker/worker.h>

#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace opdiff::test {
namespace {

worker::Launch launch_of(const std::string& target) {
  return {find_module(target, "not built"), target};
}

CaseResult judge_rows(const Kernel& kernel, Index m) {
  return judge(kernel, "gemm path=bf16 n=6 k=8 beta=2 pad=1 m=" + std::to_string(m));
}

TEST(Worker, CarriesClaimsTensorsAndDetails) {
  worker::Launch launch = launch_of("testing");
  launch.library_folders = {"/one", "/two"};
  const Kernel kernel = worker::load_in_worker(launch)[0];
  EXPECT_THAT(kernel.identity[0].value, testing::EndsWith("/one:/two"));
  const Section section = quick_suite(kernel, "fp8", {"m=9", "n=7"});
  EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
  for (const CaseResult& result : section.results) {
    EXPECT_EQ(std::stoi(read_case(result.text).settings[2].value) % 4, 0);
    EXPECT_EQ(result.details.at(0).value, section.results[0].details[0].value);
    EXPECT_NE(result.details.at(0).value, std::to_string(getpid()));
  }
}

TEST(Worker, ADeathOrALostContextCostsOneCase) {
  const Kernel kernel = worker::load_in_worker(launch_of("testing"))[0];
  for (const auto& [m, words] : {std::pair(101, "died: Killed"),
                                 {102, "exited with status 7"},
                                 {104, "illegal memory access"}}) {
    const CaseResult result = judge_rows(kernel, m);
    ASSERT_THAT(kinds_of(result), ElementsAre("crash"));
    EXPECT_THAT(result.findings[0].message, HasSubstr(words));
    EXPECT_EQ(judge_rows(kernel, 5).status, Status::passed);
  }
}

TEST(Worker, AHangCostsOneCaseAndLeavesNoProcess) {
  worker::Launch launch = launch_of("testing");
  launch.patience = std::chrono::seconds(2);
  const Kernel kernel = worker::load_in_worker(launch)[0];
  const pid_t process = std::stoi(judge_rows(kernel, 5).details.at(0).value);
  EXPECT_THAT(judge_rows(kernel, 103).findings.at(0).message, HasSubstr("no answer within 2 s"));
  EXPECT_NE(kill(process, 0), 0);
  EXPECT_EQ(judge_rows(kernel, 5).status, Status::passed);
}

TEST(Worker, TheGuardsAndRefusalsReachAcross) {
  const Kernel kernel = worker::load_in_worker(launch_of("testing"))[0];
  EXPECT_EQ(judge_rows(kernel, 105).reason, "105 rows are too many");
  EXPECT_THAT(kinds_of(judge_rows(kernel, 106)), ElementsAre("out-of-bounds"));
  EXPECT_THAT(kinds_of(judge_rows(kernel, 107)), ElementsAre("input-modified"));
}

TEST(Worker, AModuleThatCannotStartGivesItsReason) {
  EXPECT_EQ(refusal([] { worker::load_in_worker(launch_of("testing:absent")); }),
            "no such hardware here");
  EXPECT_THAT(refusal([] { worker::load_in_worker({"/nowhere.so", "x"}); }),
              HasSubstr("/nowhere.so"));
}

TEST(Worker, DyingAtTheStartIsNotAbsence) {
  EXPECT_THROW(worker::load_in_worker(launch_of("testing:absent")), TargetAbsent);
  const auto start_broken = [] {
    try {
      worker::load_in_worker(launch_of("testing:broken"));
    } catch (const TargetAbsent&) {
      ADD_FAILURE() << "a default run would pass over it";
    }
  };
  EXPECT_THAT(start_broken, testing::ThrowsMessage<std::runtime_error>(HasSubstr("died: Killed")));
}

TEST(Worker, ExclusiveOnesTakeTurns) {
  worker::Launch launch = launch_of("testing");
  launch.exclusive = true;
  const std::vector<Kernel> kernels = {worker::load_in_worker(launch)[0],
                                       worker::load_in_worker(launch)[0]};
  const pid_t first = std::stoi(judge_rows(kernels[0], 5).details.at(0).value);
  EXPECT_EQ(judge_rows(kernels[1], 5).status, Status::passed);
  EXPECT_NE(kill(first, 0), 0);
  EXPECT_EQ(judge_rows(kernels[0], 5).status, Status::passed);
}

TEST(NvidiaLibraries, AreFoundInAToolkitAndThenInWheels) {
  const std::filesystem::path root =
      testing::TempDir() + "opdiff wheels " + std::to_string(getpid());
  for (const char* folder :
       {"toolkit/lib64", "site/nvidia/cudnn/lib", "site/nvidia/cu13/lib", "site/nvidia/other"}) {
    std::filesystem::create_directories(root / folder);
  }
  setenv("CUDA_HOME", (root / "toolkit").c_str(), 1);
  setenv("PYTHONPATH", (root / "site").c_str(), 1);
  const std::vector<std::string> folders = cuda::library_folders();
  unsetenv("CUDA_HOME");
  unsetenv("PYTHONPATH");
  std::filesystem::remove_all(root);
  EXPECT_EQ(folders.at(0), root / "toolkit/lib64");
  EXPECT_THAT(folders, testing::IsSupersetOf({(root / "site/nvidia/cudnn/lib").string(),
                                              (root / "site/nvidia/cu13/lib").string()}));
  EXPECT_THAT(folders, testing::Not(testing::Contains(HasSubstr("other"))));
}

}  // namespace
}  // namespace opdiff::test
