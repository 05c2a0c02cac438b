#include <opdiff/core/stopwatch.h>
#include <opdiff/identity/identity.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/worker/process.h>

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace opdiff::worker {
namespace {

using nlohmann::json;

/// A kernel is timed only once it has run, so this need not cover compiling it.
constexpr double seconds_per_sample = 300;

/// Calls a user's kernel, and decides how long to wait for it.
class Caller {
 public:
  Caller(std::shared_ptr<Process> process, std::size_t kernel, const Statement& statement)
      : process_(std::move(process)),
        kernel_(kernel),
        timeout_(statement.timeout),
        compiles_(statement.max_shapes > 0 || !statement.device.empty()) {}

  Outcome run(const Call& call) {
    // Each loss costs a new process, and a kernel that never returns has failed already.
    constexpr int most_losses = 16;
    History& past = by_path_[call.c.path.name];
    if (!past.has_returned && past.losses == most_losses)
      return Unsupported{fmt::format("its first {} calls all crashed or hung", most_losses)};
    process_->start_if_stopped();
    const Stopwatch stopwatch;
    try {
      Outcome outcome = process_->run(kernel_, call, patience(call, past));
      past.has_returned |= std::holds_alternative<Computed>(outcome);
      past.slowest = std::max(past.slowest, stopwatch.seconds());
      return outcome;
    } catch (const WorkerLost& loss) {
      ++past.losses;
      past.has_hung |= loss.silent;
      throw;
    }
  }

 private:
  struct History {
    double slowest = 0;
    int losses = 0;
    bool has_returned = false;
    bool has_hung = false;
  };

  [[nodiscard]] double patience(const Call& call, const History& past) const {
    if (timeout_ > 0) return timeout_;
    double mebibytes = 0;
    for (const auto& storage : storages_of(call.inputs, call.outputs)) {
      for (const Storage::Extent& extent : storage->extents())
        mebibytes += static_cast<double>(extent.size) * 0x1p-20;
    }
    const double generous = std::max((compiles_ ? 300 : 60) + (2 * mebibytes), 20 * past.slowest);
    // After one hang the verdict is known, and waiting less cannot change it.
    return past.has_hung ? std::min(generous, 2 + mebibytes + (10 * past.slowest)) : generous;
  }

  std::shared_ptr<Process> process_;
  std::size_t kernel_;
  double timeout_;
  bool compiles_;
  std::map<std::string_view, History> by_path_;
};

/// Of the worker's own facts, those are kept in which it differs from this process.
Snapshot inspect_worker(const std::shared_ptr<Process>& process, std::size_t kernel) {
  json reply;
  try {
    reply = process->ask({{"kernel", kernel}, {"inspect", true}});
  } catch (const std::runtime_error& error) {
    return {{{"target.sha256", fmt::format("unknown: {}", error.what())}}};
  }
  Settings facts = reply["facts"];
  for (const Setting& own : process_facts())
    std::erase_if(facts, [&](const Setting& fact) {
      return fact.name == own.name && fact.value == own.value;
    });
  const auto files = std::make_shared<std::vector<LoadedFile>>();
  for (const json& file : reply["files"]) files->push_back({file[0], file[1], file[2]});
  return {facts, files};
}

}  // namespace

std::vector<Kernel> load_in_worker(const Launch& launch) {
  const auto process = std::make_shared<Process>(
      Command{.words = {own_folder() / "opdiff-worker", launch.module, launch.target},
              .library_folders = launch.library_folders,
              .exclusive = launch.exclusive});
  const double seconds = std::chrono::duration<double>(launch.patience).count();
  std::vector<Kernel> kernels;
  for (const json& entry : process->start()) {
    const auto claims = [all = entry["claims"]](const Path& path) -> Sweep {
      return all[std::string(path.name)];
    };
    const auto run = [=, place = kernels.size()](const Case& c, const Tensors& inputs,
                                                 const Tensors& outputs) {
      return process->run(place, {{}, c, inputs, outputs}, seconds);
    };
    const auto timer = [=, place = kernels.size()](const Case& c, const Tensors& inputs,
                                                   const Tensors& outputs) {
      return process->timer(place, {{}, c, inputs, outputs}, seconds);
    };
    kernels.push_back({.op = entry["op"],
                       .paths = entry["paths"],
                       .claims = claims,
                       .run = run,
                       .deterministic = entry["deterministic"],
                       .max_shapes = entry["max_shapes"],
                       .identity = entry["identity"],
                       .inspect = std::bind_front(inspect_worker, process, kernels.size()),
                       .timer = timer});
  }
  return kernels;
}

std::vector<OwnKernel> own_kernels(const Command& command) {
  const auto process = std::make_shared<Process>(command);
  std::vector<OwnKernel> kernels;
  for (const json& entry : process->start()) {
    const std::size_t place = kernels.size();
    OwnKernel& kernel = kernels.emplace_back();
    kernel.statement.op = entry["op"];
    for (const json& range : entry["entries"]) kernel.statement.set(range);
    kernel.statement.shapes = entry["shapes"];
    if (entry["where"]) {
      kernel.statement.where = [=](const Arguments& arguments) -> bool {
        return process->ask({{"kernel", place}, {"where", arguments.all}})["holds"];
      };
    }
    if (entry.contains("receives"))
      kernel.receives = entry["receives"].get<std::vector<std::string>>();
    kernel.not_covered = entry["not_covered"];
    kernel.inspect = std::bind_front(inspect_worker, process, place);
    kernel.timer = [=](const Call& call) {
      return process->timer(place, call, seconds_per_sample);
    };
    kernel.prepare = [=](const Statement& statement) {
      return std::bind_front(&Caller::run, std::make_shared<Caller>(process, place, statement));
    };
  }
  return kernels;
}

}  // namespace opdiff::worker
