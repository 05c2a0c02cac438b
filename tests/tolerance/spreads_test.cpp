// tolerance/spreads.tsv keeps what each source of rounding does on each path, and
// docs/calibration.md shows it. A change to an emulation or a floor moves them, and must then be
// reviewed.
#include "support/support.h"

#include <opdiff/core/disk.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>

#include <map>

namespace opdiff::test {
namespace {

constexpr std::array<std::string_view, 8> examples = {
    "gemm m=64 n=64 k=4096",
    "attention batch=1 heads=2 q_len=32 kv_len=1024 dim=128",
    "rope tokens=64 heads=4 dim=128 pairing=half",
    "softmax rows=32 n=4096",
    "rmsnorm rows=32 n=4096",
    "layernorm rows=32 n=4096",
    "glu rows=32 n=4096 activation=silu",
    "moe_combine tokens=32 top_k=4 n=512 slots=128"};

struct Tables {
  std::string kept = "case\toutput\tsource\tspread\tset by\n";
  std::string shown;
};

Tables measure_all() {
  Tables tables;
  for (const Path& path : all_paths()) {
    tables.shown += fmt::format("| `{}` |", path.name);
    for (const std::string_view example : examples) {
      const Operator& op = find_operator(example.substr(0, example.find(' ')));
      if (!op.definition.takes(path)) {
        tables.shown += " |";
        continue;
      }
      const Case c = read_case(
          fmt::format("{} path={}{}", example, path.name, path.is_fp4() ? " scaling=nvfp4" : ""));
      const Expectation expectation = op.expectations(c, op.fixtures.inputs_of(c))[0];
      for (const auto& [source, set_by, value] : expectation.spreads)
        tables.kept += fmt::format("{}\t{}\t{}\t{:.2e}\t{}\n", to_text(c), expectation.name, source,
                                   value, set_by);
      tables.shown +=
          fmt::format(" {:.1e} |", std::ranges::max(expectation.spreads, {}, &Spread::value).value);
    }
    tables.shown += '\n';
  }
  return tables;
}

/// By case, output and source. Which emulation is the worst may turn on the last bits of a libm.
std::map<std::string, double> spreads_in(const std::string& table) {
  std::map<std::string, double> spreads;
  for (const std::string& line : split(table.substr(table.find('\n')), "\n")) {
    const std::vector<std::string> cells = split(line, "\t");
    spreads[fmt::format("{}, {}, {}", cells.at(0), cells.at(1), cells.at(2))] =
        std::stod(cells.at(3));
  }
  return spreads;
}

std::vector<double> figures_in(const std::string& table) {
  std::vector<double> figures;
  for (const std::string& cell : split(table, "| \n")) {
    if (cell[0] != '`') figures.push_back(std::log(std::stod(cell)));
  }
  return figures;
}

TEST(Spreads, CoverEveryOperatorThatRounds) {
  for (const Operator& op : all_operators()) {
    const auto is_its = [&](std::string_view example) {
      return example.starts_with(op.definition.name + ' ');
    };
    EXPECT_EQ(std::ranges::any_of(examples, is_its), !op.rule) << op.definition.name;
  }
}

TEST(Spreads, AreThoseOnRecord) {
  const Tables now = measure_all();
  const std::filesystem::path folder = own_folder();
  replace_file(folder / "spreads.tsv", now.kept);
  replace_file(folder / "spreads.md", now.shown);
  SCOPED_TRACE("today's are in spreads.tsv and spreads.md in " + folder.string());

  const auto kept = spreads_in(read_file(OPDIFF_SOURCE "/tolerance/spreads.tsv", 1 << 20));
  const auto measured = spreads_in(now.kept);
  ASSERT_EQ(kept.size(), measured.size());
  for (const auto& [name, spread] : measured) {
    ASSERT_TRUE(kept.contains(name)) << name;
    EXPECT_NEAR(spread / kept.at(name), 1, 0.02) << name;
  }

  const std::string page = read_file(OPDIFF_SOURCE "/docs/calibration.md", 1 << 20);
  const std::size_t first = page.find("| `fp32` |");
  ASSERT_NE(first, std::string::npos);
  EXPECT_THAT(figures_in(page.substr(first, page.find("\n\n", first) - first)),
              testing::Pointwise(testing::DoubleNear(0.1), figures_in(now.shown)));
}

}  // namespace
}  // namespace opdiff::test
