#include "support/support.h"

#include <opdiff/jobs/recording/recording.h>

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace opdiff::test {
namespace {

Recording from_text(const std::string& text) {
  const std::filesystem::path file =
      testing::TempDir() + "opdiff-recording-" + std::to_string(getpid());
  std::ofstream(file) << text;
  const auto remove = [](const std::filesystem::path* path) { std::filesystem::remove(*path); };
  const std::unique_ptr<const std::filesystem::path, decltype(remove)> at_exit(&file, remove);
  return read_recording(file);
}

Recording record(Plan plan) {
  Recorder recorder(plan);
  Recording recording;
  run(plan, {.on_section = [&](const Section& section) { recording = recorder.add(section); }});
  return recording;
}

Report replay(const Recording& recording) { return run(plan_replay({recording})); }

TEST(Recording, HoldsEveryFamilyAndProbeAndSurvivesItsFile) {
  const Recording recording = record(make_plan({.targets = {"cpu"}, .paths = {"fp8"}}));
  const std::string text = to_json(recording);
  EXPECT_LT(text.size(), 300000);
  EXPECT_EQ(to_json(from_text(text)), text);
  const Report report = replay(from_text(text));
  ASSERT_EQ(report.sections.size(), 4);
  for (const Section& section : report.sections) {
    EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
    for (const std::string_view name : find_operator(section.op).fixtures.input_names()) {
      EXPECT_THAT(std::ranges::count(section.results, name, &CaseResult::inputs),
                  testing::AnyOf(1, 2, 3))
          << name;
    }
  }
}

Recording one_case() {
  return record(make_plan({.targets = {"cpu"}, .cases = {"gemm path=bf16 m=2 n=3 k=9"}}));
}

TEST(Recording, ReplayJudgesTheStoredBits) {
  const Recording recording = one_case();
  change_values(recording.sections[0].calls[0].outputs["c"],
                [](Index i, double x) { return i == 4 ? 2 * x : x; });
  EXPECT_EQ(replay(recording).verdict(), Verdict::failed);
}

TEST(Recording, ACrashLeavesNoCallAndSparesTheOthers) {
  Plan plan = make_plan(
      {.targets = {"cpu"}, .cases = {"gemm path=bf16 m=2 n=3 k=9", "gemm path=bf16 m=3 n=3 k=9"}});
  plan.sections[0].kernel.run = [](const Case&, const Tensors&, const Tensors&) -> Outcome {
    throw std::runtime_error("no luck");
  };
  const Recording recording = record(plan);
  ASSERT_EQ(recording.sections.size(), 1);
  EXPECT_THAT(to_text(recording.sections[0].calls[0].c), HasSubstr("m=3"));
}

TEST(Recording, ABrokenFileIsRefusedWithItsCause) {
  const std::string text = to_json(one_case());
  const auto refusal_with = [&](const std::string& from, const std::string& to) {
    return refusal(
        [&] { replay(from_text(std::string(text).replace(text.find(from), from.size(), to))); });
  };
  EXPECT_THAT(refusal([] { read_recording("missing.json"); }),
              HasSubstr("'missing.json': No such file"));
  EXPECT_THAT(refusal([&] { from_text(text.substr(0, 99)); }), HasSubstr("parse error"));
  EXPECT_THAT(refusal([] { from_text("[]"); }), HasSubstr("its format is not opdiff-recording"));
  EXPECT_THAT(refusal_with("\"version\": 1", "\"version\": 2"), HasSubstr("it has version 2"));
  EXPECT_THAT(refusal_with("\"c\": \"", "\"c\": \"00"), HasSubstr("c must be 24 hex digits"));
  Recording doubled = one_case();
  doubled.sections[0].calls.push_back(doubled.sections[0].calls[0]);
  EXPECT_THAT(refusal([&] { from_text(to_json(doubled)); }), HasSubstr("is there twice"));
  EXPECT_THAT(refusal_with("seed=0", "seed=1"), HasSubstr("recorded on other inputs"));
}

// Every later opdiff must open this file as it is.
TEST(Recording, VersionOneStillOpens) {
  const Report report =
      replay(read_recording(OPDIFF_SOURCE "/tests/jobs/recording-version-1.json"));
  EXPECT_EQ(report.verdict(), Verdict::passed);
  EXPECT_EQ(report.sections.size(), 3);
}

TEST(Recording, ThoseFromRealGpusPass) {
  Index files = 0;
  for (const auto& file : std::filesystem::directory_iterator(OPDIFF_SOURCE "/fixtures/recorded")) {
    if (file.path().extension() != ".json") continue;
    ++files;
    for (const Section& section : replay(read_recording(file.path())).sections) {
      EXPECT_EQ(section.verdict, Verdict::passed) << file.path() << '\n' << shown(section);
    }
  }
  if (files == 0) GTEST_SKIP() << "fixtures/recorded/ has no recording from a GPU";
}

}  // namespace
}  // namespace opdiff::test
