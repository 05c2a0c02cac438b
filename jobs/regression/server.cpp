// Puts a gate's servers under load.
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/jobs/gate/file.h>
#include <opdiff/jobs/regression/limits.h>
#include <opdiff/jobs/regression/standing.h>

#include <fmt/format.h>

#include <atomic>
#include <future>

namespace opdiff::regression {
namespace {

using namespace gate;

constexpr FileFormat report_format{"opdiff-bench-server", 1};

/// Each client sends its next request when it has had an answer. Throws the first error.
Service load_server(const Server& server, const std::vector<ServerRequest>& requests, Index count,
                    Index clients) {
  Service service{std::vector<double>(count)};
  std::atomic<Index> next = 0;
  std::atomic<Index> tokens = 0;
  const auto client = [&] {
    try {
      for (Index i = next++; i < count; i = next++) {
        const Reply reply = server.send(requests[i % std::ssize(requests)]);
        service.latencies[i] = reply.seconds;
        tokens += reply.completion_tokens;
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  const Stopwatch stopwatch;
  std::vector<std::future<void>> running(clients);
  for (auto& each : running) each = std::async(std::launch::async, client);
  for (auto& each : running) each.get();
  service.seconds = stopwatch.seconds();
  service.tokens = tokens;
  return service;
}

std::vector<ServerRequest> requests_of(const GateSuite& suite) {
  if (suite.cases.empty()) throw UsageError(fmt::format("the suite '{}' has no cases", suite.name));
  std::vector<ServerRequest> requests;
  requests.reserve(suite.cases.size());
  for (const CaseFile& file : suite.cases) requests.push_back(suite.request_for(file.name));
  return requests;
}

/// `figures` gets what was measured.
Part bench_suite(const Gate& gate, const GateSuite& suite,
                 const std::vector<ServerRequest>& requests, const Load& load, Json& figures) {
  Part part{suite.name};
  const Index count = load.requests_for(std::ssize(requests));
  Service service;
  try {
    const Server server(suite.server_with_launch());
    load_server(server, requests, load.clients,
                load.clients);  // the first answers load the weights
    service = load_server(server, requests, count, load.clients);
  } catch (const ServerError& error) {
    part.checks = {{"answers", Verdict::failed, gate.secrets.hidden(error.what())}};
  } catch (const UsageError& error) {
    part.checks = {{"answers", Verdict::unjudged, "", gate.secrets.hidden(error.what())}};
  }
  if (!part.checks.empty()) return part;
  part.checks = hold_to_limits(service, load);
  part.checks.insert(part.checks.begin(), {"answers", Verdict::passed,
                                           fmt::format("{} from {}", counted(count, "request"),
                                                       counted(load.clients, "client"))});
  for (const auto& [name, percentile] :
       {std::pair("p50", 50), std::pair("p95", 95), std::pair("max", 100)}) {
    figures["latency"][name] = service.latency(percentile);
    part.facts.push_back({fmt::format("latency {}", name), time_text(service.latency(percentile))});
  }
  for (const auto& [name, amount] :
       {std::pair("requests", count), std::pair("tokens", service.tokens)}) {
    const double rate = static_cast<double>(amount) / service.seconds;
    figures[name] = amount;
    figures[fmt::format("{}_per_second", name)] = rate;
    part.facts.push_back({fmt::format("{} per second", name), fmt::format("{:.2f}", rate)});
  }
  return part;
}

Json json_of(const Check& check) {
  return {{"name", check.name},
          {"verdict", name_of(check.verdict)},
          {"message", check.message + check.detail}};
}

}  // namespace

Document bench_server(const Options& options, const Load& load) {
  const Gate gate = read_gate(options);
  std::vector<const GateSuite*> suites;
  for (const std::string& name : options.suites) {
    if (choose_named("suite", name, gate.suites).kind != SuiteKind::server)
      throw UsageError(fmt::format("the suite '{}' has no server", name));
  }
  std::vector<std::vector<ServerRequest>> requests;
  for (const GateSuite& suite : gate.suites) {
    if (suite.kind != SuiteKind::server ||
        !(options.suites.empty() || contains(options.suites, suite.name)))
      continue;
    suites.push_back(&suite);
    requests.push_back(requests_of(suite));
  }
  if (suites.empty())
    throw UsageError(fmt::format("'{}' has no suite with a server", options.file));

  Document document{"opdiff bench server"};
  Json all = Json::array();
  Index missed = 0;
  for (std::size_t i = 0; i < suites.size(); ++i) {
    if (options.on_progress) options.on_progress(suites[i]->name);
    Json figures = {{"name", suites[i]->name}, {"clients", load.clients}};
    const Part& part =
        document.parts.emplace_back(bench_suite(gate, *suites[i], requests[i], load, figures));
    figures["checks"] = array_of(part.checks, json_of);
    all.push_back(figures);
    missed += static_cast<Index>(verdict_of({part}) != Verdict::passed);
  }
  document.verdict = verdict_of(document.parts);
  const bool has_limits =
      !load.latencies.empty() || load.tokens_per_second || load.requests_per_second;
  document.summary =
      fmt::format("{} of {} {}", std::ssize(suites) - missed, counted(std::ssize(suites), "suite"),
                  has_limits ? "within the limits" : "answered; no limit was stated");
  document.json =
      json_text(report_format.with({{"verdict", name_of(document.verdict)}, {"suites", all}}));
  return document;
}

}  // namespace opdiff::regression
