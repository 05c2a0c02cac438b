// Runs a gate's suites, and knows nothing of baselines. Internal.
#pragma once

#include <opdiff/jobs/gate/baseline.h>
#include <opdiff/jobs/gate/file.h>

namespace opdiff::gate {

/// One run of one case.
struct Observation {
  CaseRecord record;
  std::string error;  ///< why it gave no output: one line, and perhaps the end of a log
  std::string wrong;  ///< of an operator case: why it is outside its tolerance
  bool repeats_differ = false;
  bool is_engine_lost = false;  ///< whether it hung or died
  Index length = 0;             ///< in tokens where a server counts them, otherwise in bytes
  bool counts_tokens = false;
  double seconds = 0;
};

struct Attempts {
  bool has_run = false;  ///< a case that is chosen may not get its turn
  Observation first;
  std::optional<Observation> second;
};

struct SuiteRun {
  const GateSuite* suite = nullptr;
  /// All of its cases, chosen or not. Unknown for an operator suite that was not planned.
  std::optional<Words> names;
  std::map<std::string, Attempts> cases;  ///< the chosen ones
  Index other_shards = 0;                 ///< cases that are chosen, but not here
  std::optional<Facts> facts;
  bool has_all_facts = false;
  Words problems;  ///< what kept it from being judged
};

/// Whether a case is to be run a second time. It is called from several threads.
using Again = std::function<bool(const GateSuite&, const std::string& name, const Observation&)>;

/// How the cases of a command or a server run a second time.
enum class Second : std::uint8_t {
  unchanged,  ///< after all that came before them, and on a new server if it was started here
  backwards,  ///< so that an output that depends on the case before it shows
};

/// One result for each of the gate's suites, with no secret in it.
std::vector<SuiteRun> observe(const Gate& gate, const Options& options, const Again& again,
                              Second second);

/// Throws `UsageError` if the input cannot be read, or the command cannot be started.
Observation observe_command(const Gate& gate, const GateSuite& suite, const std::string& name);

/// Runs those of the plan's cases that `wanted` takes, and adds their kernels' facts.
std::map<std::string, Observation> observe_operators(
    Plan plan, const std::function<bool(const std::string&)>& wanted, Facts& facts,
    const std::function<void(const std::string&)>& on_progress);

}  // namespace opdiff::gate
