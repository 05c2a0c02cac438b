#include <opdiff/jobs/regression/results.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/regression/runner.h>
#include <opdiff/jobs/regression/timing.h>

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <numeric>

namespace opdiff::regression {
namespace {

/// Of what opdiff adds to Google Benchmark's entries.
constexpr FileFormat additions{"opdiff-times", 1};
constexpr std::string_view manual = "/manual_time";

/// Google Benchmark writes NaN and Infinity bare, which JSON does not allow.
std::string with_nulls(std::string_view text) {
  constexpr std::array<std::string_view, 8> words = {"NaN", "-NaN", "Infinity", "-Infinity",
                                                     "nan", "-nan", "inf",      "-inf"};
  std::string result;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto begins = [&](std::string_view word) { return text.substr(i).starts_with(word); };
    if (const auto* word = quoted ? words.end() : std::ranges::find_if(words, begins);
        word != words.end()) {
      result += "null";
      i += word->size() - 1;
      continue;
    }
    if (text[i] == '"') quoted = !quoted;
    result += text[i];
    if (quoted && text[i] == '\\' && i + 1 < text.size()) result += text[++i];
  }
  return result;
}

Settings machine_in(const Json& context) {
  Settings machine;
  if (context.contains("opdiff")) {
    additions.require(context["opdiff"]);
    machine = settings_of(context["opdiff"].at("machine"));
  } else if (context.contains("host_name")) {
    // With no word of the processor, only the name tells two machines apart.
    machine.push_back({"host_name", context["host_name"]});
  }
  if (context.contains("num_cpus")) machine.push_back({"num_cpus", context["num_cpus"].dump()});
  for (const Json& cache : context.value("caches", Json::array())) {
    machine.push_back(
        {fmt::format("L{} {} cache", cache.at("level").dump(), cache.value("type", "")),
         cache.at("size").dump()});
  }
  return machine;
}

double load_in(const Json& context) {
  const Json loads = context.value("load_avg", Json::array());
  if (!loads.is_array() || loads.empty() || !loads[0].is_number()) return 0;
  return loads[0].get<double>() / std::max(context.value("num_cpus", 1.0), 1.0);
}

double seconds_in(const Json& row, const char* key) {
  const std::size_t unit =
      choose("time unit", row.value("time_unit", "ns"), {"s", "ms", "us", "ns"});
  if (!row.contains(key) || !row[key].is_number() || row[key] < 0)
    throw UsageError(fmt::format("its {} is not a time", key));
  return row[key].get<double>() * std::pow(1e-3, unit);
}

/// The rows of one benchmark.
class Rows {
 public:
  Rows(const std::string& name, const Json& first) {
    is_manual_ = name.find(manual) != std::string::npos;
    const Json own = first.value("opdiff", Json::object());
    series_.target = own.value("target", "");
    series_.name = own.value("name", name);
    series_.device = own.value("device", "");
    series_.identity = settings_of(own.value("identity", Json::object()));
    series_.work = {own.value("operations", 0.0), own.value("bytes", 0.0)};
    series_.disturbance = own.value("disturbance", 1.0);
    series_.gauges = own.value("gauges", series_.gauges);
    for (const auto& [gauge, seconds] : series_.gauges) {
      if (seconds <= 0) throw UsageError(fmt::format("its gauge of {} is not a time", gauge));
    }
  }

  void add(const Json& row, const std::string& aggregate) {
    if (row.value("error_occurred", false)) {
      series_.state = Series::State::failed;
      series_.message = row.value("error_message", "an error");
    } else if (row.value("skipped", false) && series_.state == Series::State::timed) {
      series_.state = Series::State::skipped;
      series_.message = row.value("skip_message", "skipped");
    }
    if (series_.state != Series::State::timed) return;
    if (aggregate == "stddev") deviation_ = seconds_in(row, "real_time");
    if (!aggregate.empty() && aggregate != "mean") return;
    const double seconds = seconds_in(row, "real_time");
    if (aggregate.empty()) series_.seconds.push_back(seconds);
    if (aggregate == "mean") {
      mean_ = seconds;
      repetitions_ = std::max<Index>(row.value("repetitions", 1), 1);
    }
    const double on_processor = row.contains("cpu_time") ? seconds_in(row, "cpu_time") : 0;
    if (on_processor > 0) stretches_.push_back(seconds / on_processor);
    // Rates are by the processor's time, unless the name says otherwise.
    const bool is_by_clock = is_manual_ || series_.name.find("/real_time") != std::string::npos;
    if (const Json rate = row.value("bytes_per_second", Json());
        rate.is_number() && series_.target.empty())
      series_.work.bytes = rate.get<double>() * (is_by_clock ? seconds : on_processor);
  }

  Series finish() {
    const bool has_rows = !series_.seconds.empty();
    if (!has_rows && mean_ > 0)
      series_.stated = summarise(mean_, deviation_.value_or(0), deviation_ ? repetitions_ : 1);
    if (series_.state == Series::State::timed &&
        (has_rows ? contains(series_.seconds, 0.0) : !series_.stated)) {
      series_.state = Series::State::skipped;
      series_.message = "it has no time above 0";
    }
    // A program that waits for a core takes longer by the clock, and no longer on the processor.
    if (!stretches_.empty() && !is_manual_)
      series_.gauges[std::string(stretch_gauge)] = median(stretches_);
    return series_;
  }

 private:
  Series series_;
  bool is_manual_;
  double mean_ = 0;
  std::optional<double> deviation_;
  Index repetitions_ = 1;
  std::vector<double> stretches_;
};

/// The benchmark's name, and the aggregate that the row is, if any. Before version 1.5 only the
/// row's name said so.
std::pair<std::string, std::string> name_in(const Json& row) {
  if (!row.contains("name")) throw UsageError("one of its benchmarks has no name");
  const std::string name = row["name"];
  if (row.contains("run_name")) return {row["run_name"], row.value("aggregate_name", "")};
  const std::size_t last = std::min(name.rfind('_'), name.size());
  for (const std::string aggregate : {"mean", "median", "stddev", "cv", "BigO", "RMS"}) {
    if (name.substr(last) == "_" + aggregate && row.value("run_type", "") != "iteration")
      return {name.substr(0, last), aggregate};
  }
  return {name, ""};
}

Results results_in(const Json& json) {
  if (!json.contains("benchmarks") || !json["benchmarks"].is_array())
    throw UsageError("it is not Google Benchmark's JSON: it has no list of benchmarks");
  const Json context = json.value("context", Json::object());
  Results results{machine_in(context)};
  std::vector<Rows> all;
  // Two benchmarks may have one name, and are no repetitions of each other.
  std::map<std::string, std::map<std::pair<Index, Index>, std::size_t>> places;
  for (const Json& row : json["benchmarks"]) {
    const auto [name, aggregate] = name_in(row);
    if (aggregate == "BigO" || aggregate == "RMS") continue;
    try {
      auto& namesakes = places[name];
      const auto [place, is_new] = namesakes.try_emplace(
          {row.value("family_index", 0), row.value("per_family_instance_index", 0)}, all.size());
      if (is_new)
        all.emplace_back(
            namesakes.size() == 1 ? name : fmt::format("{} #{}", name, namesakes.size()), row);
      all[place->second].add(row, aggregate);
    } catch (const std::exception& error) {
      throw UsageError(fmt::format("{}: {}", name, error.what()));
    }
  }
  if (all.empty()) throw UsageError("it holds no benchmark");
  for (Rows& rows : all) results.series.emplace_back(rows.finish()).load = load_in(context);
  return results;
}

Json own_context() {
  Json context = parse_json(with_nulls(runner().empty_report()))["context"];
  Settings facts = facts_of(own_identity());
  std::erase_if(facts, [](const Setting& fact) {
    return !fact.name.starts_with("cpu.") && !lower_case(fact.name).ends_with("threads");
  });
  context["opdiff"] = additions.with({{"machine", object_of(facts)}});
  return context;
}

void add_rows(const Series& series, std::size_t family, Json& rows) {
  const std::string name = series.title() + std::string(manual);
  const std::size_t count = std::max<std::size_t>(series.seconds.size(), 1);
  const auto add = [&](const std::string& aggregate, Index iterations, double seconds) -> Json& {
    rows.push_back({{"name", aggregate.empty() ? name : name + "_" + aggregate},
                    {"family_index", family},
                    {"per_family_instance_index", 0},
                    {"run_name", name},
                    {"run_type", aggregate.empty() ? "iteration" : "aggregate"},
                    {"repetitions", count},
                    {"threads", 1},
                    {"iterations", iterations},
                    {"real_time", 1e9 * seconds},
                    {"cpu_time", 1e9 * seconds},
                    {"time_unit", "ns"}});
    Json& row = rows.back();
    if (!aggregate.empty()) row.update({{"aggregate_name", aggregate}, {"aggregate_unit", "time"}});
    if (seconds > 0 && aggregate != "stddev") {
      row["bytes_per_second"] = series.work.bytes / seconds;
      row["flops_per_second"] = series.work.operations / seconds;
    }
    return row;
  };
  const std::size_t first = rows.size();
  for (std::size_t i = 0; i < series.seconds.size(); ++i)
    add("", series.calls, series.seconds[i])["repetition_index"] = i;
  if (series.state == Series::State::failed)
    add("", 0, 0).update({{"error_occurred", true}, {"error_message", series.message}});
  if (series.state == Series::State::skipped)
    add("", 0, 0).update({{"skipped", true}, {"skip_message", series.message}});
  rows[first]["opdiff"] = {
      {"target", series.target},           {"name", series.name},
      {"device", series.device},           {"operations", series.work.operations},
      {"bytes", series.work.bytes},        {"gauges", series.gauges},
      {"disturbance", series.disturbance}, {"identity", object_of(series.identity)}};
  if (count == 1) return;
  const double mean =
      std::reduce(series.seconds.begin(), series.seconds.end()) / static_cast<double>(count);
  double squares = 0;
  for (const double seconds : series.seconds) squares += (seconds - mean) * (seconds - mean);
  add("mean", count, mean);
  add("median", count, series.typical());
  add("stddev", count, std::sqrt(squares / static_cast<double>(count - 1)));
}

}  // namespace

Summary Series::summary() const {
  Summary result = stated ? *stated : summarise(seconds);
  result.disturbance = disturbance;
  result.load = load;
  return result;
}

double Series::typical() const { return stated ? std::exp(stated->centre) : median(seconds); }

Results read_results(const std::filesystem::path& file) {
  const std::string text = with_nulls(read_file(file, std::size_t{1} << 28));
  try {
    return results_in(parse_json(text));
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("'{}': {}", file.string(), error.what()));
  }
}

Results own_results() { return {machine_in(own_context())}; }

std::string to_json(const Results& results) {
  Json rows = Json::array();
  for (std::size_t i = 0; i < results.series.size(); ++i) add_rows(results.series[i], i, rows);
  return json_text({{"context", own_context()}, {"benchmarks", rows}});
}

}  // namespace opdiff::regression
