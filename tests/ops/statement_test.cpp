#include "support/support.h"

#include <opdiff/fixtures/suite_file.h>

#include <unistd.h>

#include <fstream>
#include <set>

namespace opdiff::test {
namespace {

std::vector<Case> cases_of(std::string_view text, Tier tier = Tier::quick) {
  return make_plan({.tier = tier}, "test", {{parse_statement(text)}}).sections.at(0).cases;
}

Signature arranged(std::string_view statement, std::string_view case_text) {
  const Case c = read_case(case_text);
  return parse_statement(statement).layout.arrange(find_operator(c.op).definition.signature(c), c);
}

Arguments arguments_of(const Case& c) {
  return find_operator(c.op).definition.arguments(c.settings);
}

TEST(Statement, AxesCanBeSpelledInAnyUsualWay) {
  for (const char* axes :
       {"axes.b=n,k", "axes.b=n k", "axes.b=[n, k]", "AXES.B=N,K", "axes=n,k", "axes.b=batch,n,k"})
    EXPECT_THAT(arranged(axes, "gemm path=bf16 m=2 n=3 k=5").input("b").strides(),
                ElementsAre(1, 5))
        << axes;
  EXPECT_THAT(arranged("axes.b=n,k", "gemm path=bf16 m=2 n=3 k=5 batch=2").input("b").strides(),
              ElementsAre(15, 1, 5));
  const Signature heads =
      arranged("axes=batch,len,heads,dim",
               "attention path=bf16 batch=1 heads=4 kv_groups=2 q_len=3 kv_len=5 dim=8 lse=true");
  EXPECT_THAT(heads.input("k").strides(), ElementsAre(80, 8, 16, 1));
  EXPECT_THAT(heads.output("out").strides(), ElementsAre(96, 8, 32, 1));
  EXPECT_THAT(heads.output("lse").strides(), ElementsAre(12, 3, 1));
}

TEST(Statement, InplaceGivesEachInputItsOwnResult) {
  const Signature signature =
      arranged("inplace=k", "rope path=bf16 tokens=2 heads=2 kv_heads=2 dim=4 pairing=half");
  EXPECT_EQ(signature.output("y").overwrites, "");
  EXPECT_EQ(signature.output("k_out").overwrites, "k");
}

TEST(Statement, EveryRowIsAsAlignedAsStatedAndSomeAreNoMore) {
  for (const std::string strided : {"", " strided=a,b,c"}) {
    const std::string text = "gemm path=bf16 axes.b=n,k alignment=16" + strided;
    std::set<Index> offsets;
    bool ragged = false;
    for (const Case& c : cases_of(text)) {
      const Signature signature = arranged(text, to_text(c));
      EXPECT_EQ(signature.input("a").strides()[0] % 8, 0);
      EXPECT_EQ(signature.input("b").strides()[1] % 8, 0);
      EXPECT_EQ(signature.output("c").strides()[0] % 8, 0);
      offsets.insert(signature.input("a").offset);
      ragged |= arguments_of(c).size("k") % 8 != 0;
    }
    EXPECT_THAT(offsets, ElementsAre(0, 16));
    EXPECT_EQ(ragged, !strided.empty());
  }
}

TEST(Statement, AlignmentLeavesTheLengthsOfAnLseAlone) {
  EXPECT_THAT(cases_of("attention path=bf16 lse=true alignment=16 q_len=1"),
              testing::Not(IsEmpty()));
}

TEST(Statement, StridedLeavesTablesAndResultsContiguous) {
  std::set<Shape> strides;
  for (const Case& c : cases_of("rope path=bf16 pairing=half table=true tokens=3 heads=2 dim=8")) {
    const Signature signature = arranged("strided=true", to_text(c));
    strides.insert(signature.input("x").strides());
    EXPECT_THAT(signature.input("cos").strides(), ElementsAre(4, 1));
    EXPECT_THAT(signature.output("y").strides(), ElementsAre(16, 8, 1));
  }
  // Tight, a slice of a fused buffer, and padded.
  EXPECT_THAT(strides, ElementsAre(Shape{16, 8, 1}, Shape{64, 8, 1}, Shape{112, 40, 1}));
}

TEST(Statement, ShapesAreMovedToWhereTheyAreAdmitted) {
  std::set<Index> lengths;
  for (const Case& c : cases_of("attention path=bf16 where=q_len==kv_len,dim<=64,batch==1")) {
    const Arguments sizes = arguments_of(c);
    ASSERT_EQ(sizes.size("q_len"), sizes.size("kv_len"));
    ASSERT_LE(sizes.size("dim"), 64);
    ASSERT_EQ(sizes.size("batch"), 1);
    lengths.insert(sizes.size("q_len"));
  }
  EXPECT_THAT(lengths, testing::IsSupersetOf({1, 3, 63, 64, 65, 127, 129, 257, 521, 1031}));
}

TEST(Statement, AFunctionCanDemandMultiples) {
  Statement statement = parse_statement("gemm path=bf16");
  statement.where = [](const Arguments& s) {
    return s.size("n") % 128 == 0 && s.size("k") % 32 == 0;
  };
  std::set<Index> rows;
  std::set<Index> depths;
  const Plan plan = make_plan({}, "test", {{statement}});
  for (const Case& c : plan.sections[0].cases) {
    ASSERT_TRUE(statement.where(arguments_of(c)));
    rows.insert(arguments_of(c).size("m"));
    depths.insert(arguments_of(c).size("k"));
  }
  EXPECT_THAT(rows, testing::IsSupersetOf({1, 17, 129, 4099}));
  EXPECT_THAT(depths, testing::IsSupersetOf({32, 96, 4128}));
}

TEST(Statement, FewShapesAreTheTellingOnesAndTakeEveryValue) {
  std::set<std::string> settings;
  std::set<Shape> shapes;
  for (const Case& c : cases_of("gemm path=bf16 max_shapes=2 alpha=1,2,3,4", Tier::full)) {
    const Arguments sizes = arguments_of(c);
    shapes.insert({sizes.size("m"), sizes.size("n"), sizes.size("k")});
    settings.insert(sizes.text("alpha"));
  }
  EXPECT_EQ(settings.size(), 4);
  ASSERT_EQ(shapes.size(), 2);
  EXPECT_THAT(shapes, testing::Contains(testing::Each(
                          testing::Truly([](Index size) { return size > 64 && size % 16 != 0; }))));
}

TEST(Statement, EveryValueOfALongListIsTried) {
  std::string text = "gemm path=fp32 n=3 k=4 m=1";
  for (int m = 2; m <= 700; ++m) text += ',' + std::to_string(m);
  std::set<Index> rows;
  for (const Case& c : cases_of(text)) rows.insert(arguments_of(c).size("m"));
  EXPECT_EQ(rows.size(), 700);
}

TEST(Statement, AMistakeIsNamed) {
  for (const auto& [text, words] :
       {std::pair("gemm", "state the precision path"),
        {"gemm bf16", "KEY=VALUE"},
        {"gemm path=bf16 multiple_of=16", "multiple_of.k=16"},
        {"gemm path=bf16 multiple_of.q=16", "unknown size in multiple_of 'q'"},
        {"gemm path=bf16 multiple_of.k=16 k=7", "k must be a multiple of 16, not 7"},
        {"gemm path=bf16 axes.b=n,m", "the axes of b are k n"},
        {"gemm path=bf16 axes.b=n,n", "no order of them"},
        {"gemm path=bf16 axes=x,y", "no tensor has the axes"},
        {"gemm path=bf16 axes.b=n,k trans_b=true", "state only one"},
        {"gemm path=bf16 inplace=a", "no result has its shape"},
        {"gemm path=bf16 inplace=true", "names of the inputs"},
        {"gemm path=bf16 strided=z", "unknown tensor in strided 'z'"},
        {"gemm path=bf16 alignment=24", "power of two"},
        {"gemm path=bf16 where=m", "comparisons such as"},
        {"gemm path=bf16 where=m==z", "unknown size or option 'z'"},
        {"gemm path=bf16 where=m<1", "m<1 must hold"},
        {"gemm path=bf16 max_shapes=0", "max_shapes must be"}}) {
    EXPECT_THAT(refusal([&] { cases_of(text); }), HasSubstr(words)) << text;
  }
}

class SuiteFile : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(file_); }

  std::vector<std::string> plan(const std::string& text) {
    std::ofstream(file_) << text;
    const Plan plan = make_plan({.targets = {"cpu"}, .suite = file_});
    std::vector<std::string> texts;
    for (const Case& c : plan.sections.at(0).cases) texts.push_back(to_text(c));
    return texts;
  }

 private:
  std::string file_ = testing::TempDir() + "suite " + std::to_string(getpid()) + ".toml";
};

TEST_F(SuiteFile, AModelsShapesAreTakenAsTheyAreHoweverTheFileIsTyped) {
  const std::vector<std::string> cases = plan(
      "[attention]\npath = 'bf16'\ndim = 64\nshapes = [{ batch = 1, heads = 9, kv_groups = 3, "
      "q_len = [1, 77], kv_len = 77 }]");
  EXPECT_THAT(cases, testing::Contains(HasSubstr("heads=9 q_len=1 kv_len=77 dim=64 kv_groups=3")));
  EXPECT_THAT(cases, testing::Contains(HasSubstr("heads=9 q_len=77 kv_len=77 dim=64 kv_groups=3")));
  EXPECT_EQ(plan("\xEF\xBB\xBF# My model\r\nversion = 1\r\n\r\n[Attention]\r\nPath = "
                 "[\"BF16\"]\r\nDIM = 64.0\r\n\r\n"
                 "[[Attention.Shapes]]\r\nbatch = 1\r\nheads = 9\r\nkv_groups = 3\r\nq_len = [1, "
                 "77]\r\nkv_len = '77'\r\n"),
            cases);
}

TEST_F(SuiteFile, AMistakeIsNamed) {
  for (const auto& [text, words] :
       {std::pair("", "no operator's table"),
        {"version = 2\n[gemm]", "line 1: this opdiff reads version 1"},
        {"My model\n[gemm]", ".toml', line 1: "},
        {"path = 'bf16'", "must stand in an operator's table"},
        {"[gem]", "unknown operator 'gem'"},
        {"[gemm]\n\npath = 'b16'", "line 3: unknown path 'b16'"},
        {"[gemm]\nshapes = [[1, 2, 3]]", "line 2: shapes takes a list of tables"},
        {"[gemm]\nshapes = [{ m = 1, n = 2 }]", "the suite's shape m=1 n=2: gemm needs the size k"},
        {"[gemm]\nshapes = [{ m = 1, n = 2, kk = 3 }]", "unknown gemm setting 'kk'"},
        {"[gemm]\nmultiple_of.k = 8\nshapes = [{ m = 1, n = 2, k = 3 }]",
         "k must be a multiple of 8"},
        {"[gemm]\nmax_shapes = 1\nshapes = [{ m = [1, 2], n = 2, k = 3 }]",
         "more than max_shapes=1"},
        {"[gemm]\nshapes = [{ m = 2000000, n = 2000000, k = 3 }]", "GiB of memory"}}) {
    EXPECT_THAT(refusal([&] { plan(text); }), HasSubstr(words)) << text;
  }
}

}  // namespace
}  // namespace opdiff::test
