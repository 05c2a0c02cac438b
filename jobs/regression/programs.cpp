// Google Benchmark programs other than opdiff: their files, and the programs themselves.
#include <opdiff/core/child.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/jobs/regression/bench.h>
#include <opdiff/jobs/regression/standing.h>

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

namespace opdiff::regression {
namespace {

constexpr double seconds_to_run = 600;

/// A short run, since many short rounds see through noise better than a few long ones.
Results run_once(const std::string& program, const std::vector<std::string>& arguments) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  if (!file) throw std::system_error(errno, std::generic_category(), "a temporary file");
  const std::string place = fmt::format("/proc/{}/fd/{}", getpid(), fileno(file.get()));
  std::vector<std::string> words = {program, "--benchmark_min_time=0.001",
                                    "--benchmark_repetitions=3"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.insert(words.end(), {"--benchmark_out=" + place, "--benchmark_out_format=json"});
  const Captured captured = run_program({words}, seconds_to_run);
  std::string trouble = captured.ending.text();
  try {
    if (captured.ending.succeeded()) return read_results(place);
  } catch (const UsageError&) {
    trouble = "wrote no results of Google Benchmark's";
  }
  const std::vector<std::string> lines = split(captured.errors, "\n");
  throw UsageError(fmt::format("{} {}{}{:.300}", program, trouble, lines.empty() ? "" : ": ",
                               lines.empty() ? "" : lines.back()));
}

/// Adds one run's typical times to those of the earlier ones.
void gather(const Results& run, const std::string& program, Results& all) {
  const bool is_first = all.series.empty();
  if (!is_first && !std::ranges::equal(run.series, all.series, {}, &Series::name, &Series::name))
    throw UsageError(fmt::format("{} runs other benchmarks from one time to the next", program));
  for (std::size_t i = 0; i < run.series.size(); ++i) {
    const Series& series = run.series[i];
    if (is_first) all.series.push_back({.name = series.name, .work = series.work});
    if (series.state == Series::State::timed) {
      all.series[i].seconds.push_back(series.typical());
    } else {
      all.series[i].state = series.state;
      all.series[i].message = series.message;
    }
  }
}

}  // namespace

Document bench_files(const std::filesystem::path& before, const std::filesystem::path& after,
                     const Rules& rules) {
  return to_document(compare_results(read_results(before), read_results(after), rules),
                     {rules_text(rules)});
}

Document bench_programs(const Programs& programs, const Progress& progress) {
  Results before;
  Results after;
  std::vector<Standing> standings;
  const Stopwatch stopwatch;
  for (Index round = 1;; ++round) {
    // Old, new, new, old: neither always runs first, and a steady drift cancels.
    for (const bool is_new : {round % 2 == 0, round % 2 == 1}) {
      const std::string& program = is_new ? programs.after : programs.before;
      Results run = run_once(program, programs.arguments);
      std::ranges::sort(run.series, {}, &Series::name);  // it may interleave them at random
      gather(run, program, is_new ? after : before);
    }
    const Rules rules = programs.rules.shared_by(after.series.size());
    standings = compare_results(before, after, programs.rules);
    Index open = 0;
    for (Standing& standing : standings) {
      if (!standing.comparison || !standing.before) continue;
      std::vector<double> ratios(round);
      std::ranges::transform(standing.now.seconds, standing.before->seconds, ratios.begin(),
                             std::divides());
      standing.comparison = compare_rounds(ratios, rules);
      open += static_cast<Index>(standing.comparison->speed == Speed::ambiguous);
    }
    const double budget =
        programs.seconds.value_or(seconds_to_compare) * static_cast<double>(after.series.size());
    if (open == 0 || (round >= least_rounds(rules) && stopwatch.seconds() > budget)) break;
    progress(fmt::format("round {}", round), std::ssize(standings) - open, std::ssize(standings));
  }
  return to_document(standings, {rules_text(programs.rules)});
}

}  // namespace opdiff::regression
