#include <opdiff/core/shard.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>

namespace opdiff {
namespace {

constexpr Index most_shards = 1 << 20;

struct Launcher {
  std::string_view kind;
  const char* index;
  const char* count;
  const char* first = nullptr;  ///< the lowest index, if that need not be 0
};

/// The innermost first: an mpirun inside a Slurm job sees both.
constexpr std::array<Launcher, 4> launchers = {
    {{"mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
     {"mpi", "PMI_RANK", "PMI_SIZE"},
     {"slurm", "SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_TASK_MIN"},
     {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}};

std::optional<Index> whole_number(std::string_view text) {
  Index number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole && number >= 0 && number < (Index{1} << 40) ? std::optional(number)
                                                              : std::nullopt;
}

std::optional<Index> variable(const char* name) {
  const char* value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr ? whole_number(value) : std::nullopt;
}

bool is_valid(const Shard& shard) {
  return shard.index >= 0 && shard.index < shard.count && shard.count <= most_shards;
}

std::optional<Shard> shard_of(const Launcher& launcher) {
  const std::optional<Index> index = variable(launcher.index);
  const std::optional<Index> count = variable(launcher.count);
  if (!index || !count) return {};
  const Shard shard{*index - variable(launcher.first).value_or(0), *count};
  if (is_valid(shard)) return shard;
  throw UsageError(fmt::format("{}={} is not one of {} tasks that are numbered in a row",
                               launcher.index, *index, *count));
}

/// A job array whose jobs each start several tasks is split over all of them.
Shard from_launcher(const std::string& kind) {
  std::optional<Shard> job;
  std::optional<Shard> task;
  std::vector<std::string_view> names;
  for (const Launcher& launcher : launchers) {
    if (kind != "auto" && kind != launcher.kind) continue;
    names.emplace_back(launcher.index);
    std::optional<Shard>& level = launcher.first != nullptr ? job : task;
    if (!level) level = shard_of(launcher);
  }
  if (!job && !task) {
    throw UsageError(fmt::format(
        "--shard {} needs srun, a job array or mpirun: none of {} is set, with its count", kind,
        fmt::join(names, ", ")));
  }
  const Shard outer = job.value_or(Shard());
  const Shard inner = task.value_or(Shard());
  return {(outer.index * inner.count) + inner.index, outer.count * inner.count};
}

}  // namespace

std::string Shard::text() const { return fmt::format("{}/{}", index + 1, count); }

Shard parse_shard(std::string_view text) {
  const std::string word = lower_case(std::string(text));
  if (word == "auto" || word == "slurm" || word == "mpi") return from_launcher(word);
  if (const std::size_t slash = text.find('/'); slash != std::string_view::npos) {
    const Shard shard{whole_number(text.substr(0, slash)).value_or(0) - 1,
                      whole_number(text.substr(slash + 1)).value_or(0)};
    if (is_valid(shard)) return shard;
  }
  throw UsageError(
      fmt::format("--shard takes I/N with I from 1 to N, slurm, mpi or auto, not '{}'", text));
}

}  // namespace opdiff
