#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/jobs/gate/folder.h>
#include <opdiff/jobs/gate/gate.h>

#include <gmock/gmock.h>

#include <regex>

namespace opdiff::gate {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class GateShards : public testing::Test {
 protected:
  GateShards() {
    replace_file(options.file, R"(baseline = "baseline"
        suite = [{ name = "chat", cases = "*.prompt", command = ["sed", "-f", "edits"] },
                 { name = "rows", target = "cpu", op = "softmax", path = "bf16", set.n = 33 }])");
    for (const char* name : {"a", "b", "c", "d"}) write(std::string(name) + ".prompt", name);
    write("edits", "");
    EXPECT_EQ(record(options, "first").verdict, Verdict::passed);
  }

  fs::path write(const std::string& name, const std::string& text) {
    replace_file(scratch.path() / name, text);
    return scratch.path() / name;
  }

  std::vector<fs::path> shards(Index count) {
    std::vector<fs::path> files;
    Options own = options;
    for (own.shard = {0, count}; own.shard->index < count; ++own.shard->index)
      files.push_back(write(std::to_string(++reports) + ".json", check(own).json));
    return files;
  }

  static std::string without_times(const Document& document) {
    static const std::regex times(R"("seconds": [^,\n]*)");
    return std::regex_replace(document.json, times, "");
  }

  static void expect_refusal(const std::vector<fs::path>& files, const std::string& cause) {
    EXPECT_THAT([&] { merge_gate_reports(files); }, ThrowsMessage<UsageError>(HasSubstr(cause)));
  }

  ScratchFolder scratch;
  Options options{scratch.path() / "gate.toml"};
  int reports = 0;
};

TEST_F(GateShards, MergeToTheWhole) {
  EXPECT_EQ(merge_gate_reports(shards(5)).verdict, Verdict::passed);
  write("edits", "s/b/x/");
  write("e.prompt", "e");
  fs::remove(scratch.path() / "d.prompt");
  check(options);  // from here on, the history knows each change
  std::vector<fs::path> files = shards(3);
  std::swap(files[0], files[2]);
  const Document merged = merge_gate_reports(files);
  EXPECT_EQ(merged.verdict, Verdict::failed);
  EXPECT_THAT(merged.summary, HasSubstr("1 changed, 1 added, 1 vanished"));
  EXPECT_EQ(without_times(merged), without_times(check(options)));
}

TEST_F(GateShards, AreRefusedUnlessTheyAreOneWhole) {
  const std::vector<fs::path> files = shards(2);
  expect_refusal({files[1]}, "1/2 is missing");
  expect_refusal({files[0], files[1], files[1]}, "2/2 is repeated");
  expect_refusal({files[0], shards(3)[1]}, "differ");
  expect_refusal({write("whole.json", check(options).json)}, "no shard");
  record(options, "second");
  expect_refusal({files[0], shards(2)[1]}, "differ");
}

TEST(GateReport, OfVersion1IsRead) {
  const Document merged =
      merge_gate_reports({OPDIFF_SOURCE "/tests/python/gate-version-1/shard.json"});
  EXPECT_EQ(merged.verdict, Verdict::passed);
  EXPECT_THAT(merged.summary, HasSubstr("2 cases unchanged"));
}

}  // namespace
}  // namespace opdiff::gate
