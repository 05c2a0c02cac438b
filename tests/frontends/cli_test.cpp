// Runs the built command as a user does.
#include "support/support.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace opdiff::test {
namespace {

using testing::Not;

constexpr auto small_case = " --target cpu --case 'gemm path=bf16 m=3 n=5 k=7'";

class Cli : public testing::Test {
 protected:
  struct Result {
    int status;
    std::string out;
    std::string err;
  };

  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] std::string contents(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(folder_ / name).rdbuf()).str();
  }

  /// In a folder of its own, with the command's path in $opdiff.
  [[nodiscard]] Result shell(const std::string& line) const {
    const std::string script = fmt::format("cd '{}' && export opdiff='{}' && {{ {}; }} >out 2>err",
                                           folder_.string(), OPDIFF_COMMAND, line);
    const int status = std::system(script.c_str());
    return {WEXITSTATUS(status), contents("out"), contents("err")};
  }

  [[nodiscard]] Result opdiff(const std::string& arguments) const {
    return shell("\"$opdiff\" " + arguments);
  }

 private:
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / fmt::format("opdiff-cli-{}", getpid());
};

TEST_F(Cli, ASoundKernelExitsWithZeroAndPlainText) {
  const Result result =
      opdiff("run --target cpu --op rope --path bf16,fp16 --set dim=64,128 --seed 3");
  EXPECT_EQ(result.status, 0) << result.out;
  EXPECT_THAT(result.out,
              testing::MatchesRegex("PASS +cpu +rope +bf16 .*PASS +cpu +rope +fp16 .*PASSED: .*"));
  EXPECT_THAT(result.out, Not(HasSubstr("\033")));
  EXPECT_EQ(result.err, "");
}

TEST_F(Cli, AFailureExitsWithOneAndItsLineReproducesIt) {
  const Result first =
      opdiff("run --target faulty:rope-other-pairing --path bf16 --set pairing=interleaved");
  EXPECT_EQ(first.status, 1);
  const auto line_after = [](const std::string& text, const std::string& label) {
    const std::size_t start = text.find(label) + label.size();
    return text.substr(start, text.find('\n', start) - start);
  };
  const Result again = shell(line_after(first.out, "reproduce: "));
  EXPECT_EQ(again.status, 1);
  EXPECT_THAT(line_after(again.out, "pairing: "), HasSubstr("which is half pairing"));
  EXPECT_EQ(line_after(again.out, "pairing: "), line_after(first.out, "pairing: "));
}

TEST_F(Cli, MistakesExitWithTwoAndNameTheValueAndTheChoices) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"", "subcommand is required"},
      {"rnu", "unknown command 'rnu'; choose from: run, export"},
      {"list ops", "unknown list 'ops'; choose from: operators, paths, targets"},
      {"run --target cup", "unknown target 'cup'; choose from: cpu, onednn"},
      {"run --target gemm-tf", "choose from: faulty:gemm-tf32, and "},
      {"gate check", "Usage: opdiff gate check"},
      {"run --op rop", "unknown operator 'rop'; choose from: rope, gemm, attention"},
      {"run --path bf61", "unknown path 'bf61'; choose from: fp32"},
      {"run --tier fast", "unknown tier 'fast'; choose from: quick, full"},
      {"run --simd avx", "unknown SIMD level 'avx'; choose from: baseline"},
      {"run --seed x", "seed must be a whole number"},
      {"run --threads 0", "--threads must be a whole number from 1"},
      {"run --set dim", "'dim' must have the form KEY=VALUE"},
      {"run --op gemm --set dim=4", "unknown setting 'dim'; choose from: m, n, k"},
      {"run --op rope --set dim=7 --set rotary_dim=none", "dim must be even, not 7"},
      {"run --op gemm --set m=1000000 --set n=1000000", "GiB of memory"},
      {"run --frobnicate", "--frobnicate"},
      {std::string("run --seed 1") + small_case, "excludes"},
      {std::string("run --json missing/report.json") + small_case, "cannot write 'missing/"},
      {std::string("run --json a --junit ./a") + small_case, "are both './a'"},
  };
  for (const auto& [arguments, message] : mistakes) {
    const Result result = opdiff(arguments);
    EXPECT_EQ(result.status, 2) << arguments;
    EXPECT_THAT(result.err, HasSubstr(message));
    EXPECT_EQ(result.out, "");
  }
}

TEST_F(Cli, WritesJsonAndJunit) {
  EXPECT_EQ(opdiff(std::string("run --json a.json --junit a.xml") + small_case).status, 0);
  EXPECT_EQ(nlohmann::json::parse(contents("a.json"))["sections"][0]["cases"][0]["status"],
            "passed");
  EXPECT_THAT(contents("a.xml"),
              HasSubstr(R"(<testsuite name="cpu.gemm.bf16" tests="1" failures="0")"));

  const Result piped = opdiff(std::string("run --json - --threads 1 --simd baseline") + small_case);
  const auto identity = nlohmann::json::parse(piped.out)["identity"];
  EXPECT_EQ(identity["threads"], 1);
  EXPECT_EQ(identity["simd"], "baseline");
  EXPECT_THAT(piped.err, HasSubstr("PASSED"));
}

TEST_F(Cli, ARecordingIsJudgedAgainAndNeverOverwritten) {
  const std::string record = "record saved.json --target faulty:gemm-tf32";
  EXPECT_EQ(opdiff(record).status, 1);
  const std::string saved = contents("saved.json");
  EXPECT_THAT(opdiff("replay saved.json").out, HasSubstr("FAIL  faulty:gemm-tf32"));
  EXPECT_THAT(opdiff(record).err, HasSubstr("'saved.json' exists"));
  EXPECT_EQ(opdiff("replay saved.json --json saved.json").status, 2);
  EXPECT_EQ(shell("ln -s . here; \"$opdiff\" replay saved.json --json here/saved.json").status, 2);
  EXPECT_EQ(contents("saved.json"), saved);
}

TEST_F(Cli, RecordingGivesTheVerdictOfTheLiveRun) {
  const Result result = opdiff("record saved.json --target faulty:gemm-overrun --path bf16");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("out-of-bounds"));
}

TEST_F(Cli, AGpuTargetWithNoGpuExitsWithOneLine) {
  for (const std::string target : {"cuda", "cublas", "cublas:default-reduction", "cudnn"}) {
    const Result result = shell("CUDA_VISIBLE_DEVICES= \"$opdiff\" run --target " + target);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, testing::MatchesRegex("opdiff: " + target + " is absent: [^\n]+\n"));
  }
  const Result by_default = shell("CUDA_VISIBLE_DEVICES= \"$opdiff\" run --op rope --path fp16");
  EXPECT_EQ(by_default.status, 0);
  EXPECT_THAT(by_default.out, HasSubstr("not covered: cublas is absent: "));
}

TEST_F(Cli, AMistakeLeavesAnEarlierReportAlone) {
  EXPECT_EQ(shell("echo earlier >a.json; \"$opdiff\" run --json a.json --op rop").status, 2);
  EXPECT_EQ(contents("a.json"), "earlier\n");
}

TEST_F(Cli, ATerminalGetsColourAndAProgressBar) {
  const auto on_terminal = [&](const std::string& variables) {
    return shell(variables +
                 R"( script -qec '"$opdiff" run --target cpu --op rope --path bf16' /dev/null)")
        .out;
  };
  EXPECT_THAT(on_terminal("NO_COLOR= TERM=xterm"),
              testing::AllOf(HasSubstr("\033[32mPASS"), HasSubstr("[####")));
  EXPECT_THAT(on_terminal("NO_COLOR=1 TERM=xterm"), Not(HasSubstr("\033[32m")));
  EXPECT_THAT(on_terminal("TERM=dumb"), Not(HasSubstr("\033")));
}

TEST_F(Cli, ListsOperatorsPathsAndTargets) {
  const Result result = opdiff("list");
  EXPECT_EQ(result.status, 0);
  for (const char* name :
       {"attention:", "kv_groups=1", "fp8-fast-accum", "emulated:h100", "ggml"}) {
    EXPECT_THAT(result.out, HasSubstr(name));
  }
}

TEST_F(Cli, AnAbsentTargetIsListedWithTheWayToGetIt) {
  // Away from its modules.
  ASSERT_EQ(shell(R"(cp "${opdiff%/*}/libopdiff.so" . && ln -s "$opdiff" alone)").status, 0);
  const std::string remedy = "ggml is absent: install micromamba or conda";
  EXPECT_THAT(shell("LD_LIBRARY_PATH=. ./alone list targets").out, HasSubstr(remedy));

  const Result by_default = shell("LD_LIBRARY_PATH=. ./alone run --op rope --path fp16");
  EXPECT_EQ(by_default.status, 0);
  EXPECT_THAT(by_default.out, HasSubstr("not covered: " + remedy));

  const Result by_name = shell("LD_LIBRARY_PATH=. ./alone run --target ggml");
  EXPECT_EQ(by_name.status, 2);
  EXPECT_THAT(by_name.err, HasSubstr(remedy));
}

}  // namespace
}  // namespace opdiff::test
