#include <opdiff/core/float_mode.h>
#include <opdiff/identity/identity.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/timer.h>
#include <opdiff/targets/worker/channel.h>
#include <opdiff/targets/worker/worker.h>

#include <fcntl.h>
#include <poll.h>
#include <sched.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

namespace opdiff::worker {
namespace {

using nlohmann::json;

json kernel_json(const Kernel& kernel) {
  json claims;
  for (const Path& path : all_paths()) claims[std::string(path.name)] = kernel.claims(path);
  return {{"op", kernel.op},
          {"paths", kernel.paths},
          {"claims", claims},
          {"deterministic", kernel.deterministic},
          {"max_shapes", kernel.max_shapes},
          {"identity", kernel.identity}};
}

json kernel_json(const OwnKernel& kernel) {
  json entry = {{"op", kernel.statement.op},
                {"entries", kernel.statement.entries},
                {"shapes", kernel.statement.shapes},
                {"where", static_cast<bool>(kernel.statement.where)},
                {"not_covered", kernel.not_covered}};
  if (kernel.receives) entry["receives"] = *kernel.receives;
  return entry;
}

json snapshot_json(Snapshot snapshot) {
  std::ranges::move(process_facts(), std::back_inserter(snapshot.facts));
  json files = json::array();
  for (const LoadedFile& file : *snapshot.files)
    files.push_back({file.role, file.path, file.stamp});
  return {{"facts", snapshot.facts}, {"files", files}};
}

/// Cores differ in speed, and two workers would each keep to their own. The thread is not held
/// there, since the kernel's threads would inherit that.
void move_to(int core) {
  cpu_set_t allowed;
  if (core < 0 || core == sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      !CPU_ISSET(core, &allowed))
    return;
  cpu_set_t one{};
  CPU_SET(core, &one);
  sched_setaffinity(0, sizeof one, &one);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

template <class Function, class... Each>
auto as_loaded(const Function& function, const Each&... arguments) {
  const FloatMode mode(FloatMode::callers);
  return function(arguments...);
}

void answer(const Channel& channel, const std::vector<OwnKernel>& kernels, Timer& timer) {
  const json request = channel.receive();
  const OwnKernel& kernel = kernels.at(request["kernel"]);
  if (request.contains("where")) {
    channel.send(json{{"holds", as_loaded(kernel.statement.where, Arguments{request["where"]})}});
    return;
  }
  if (request.contains("inspect")) {
    channel.send(snapshot_json(kernel.inspect ? kernel.inspect() : snapshot_of_process()));
    return;
  }
  if (request.contains("calls")) {
    move_to(request["core"]);
    channel.send(json{{"seconds", as_loaded(timer, request["calls"].get<Index>(),
                                            request["cache"].get<Cache>())}});
    return;
  }
  timer = {};
  Storages storages;
  const Call call = rebuild(request, storages);
  channel.receive(storages);
  if (request.contains("timer")) {
    timer = as_loaded(kernel.timer, call);
    channel.send(json::object());
    return;
  }
  const Outcome outcome = as_loaded(kernel.run, call);
  std::fflush(nullptr);  // what the kernel printed, in case its next call is its last
  if (const auto* declined = std::get_if<Unsupported>(&outcome)) {
    channel.send(json{{"unsupported", declined->reason}});
    return;
  }
  channel.send(json{{"details", std::get<Computed>(outcome).details}});
  channel.send(storages);
}

/// A kernel that hangs must not outlive an opdiff that was killed.
void exit_with_opdiff() {
  pollfd socket{worker_socket, POLLRDHUP, 0};
  while (poll(&socket, 1, -1) < 0) {
  }
  std::_Exit(0);
}

/// `load` fills in the list that opdiff is sent.
void serve(const std::function<std::vector<OwnKernel>(const std::string&, json&)>& load) {
  // If a program that the kernel starts held the socket, a crash would look like a hang.
  fcntl(worker_socket, F_SETFD, FD_CLOEXEC);
  std::thread(exit_with_opdiff).detach();
  const Channel channel(worker_socket);
  try {
    json list = json::array();
    const std::vector<OwnKernel> kernels = load(channel.receive_bytes(), list);
    channel.send(json{{"kernels", list}});
    Timer timer;
    const FloatMode mode;  // the kernels keep the one that loading them left
    for (bool lives = true; lives;) {
      try {
        answer(channel, kernels, timer);
      } catch (const KernelFault& fault) {
        lives = fault.process == KernelFault::Process::sound;
        channel.send(json{{"error", fault.finding.message},
                          {"kind", fault.finding.kind},
                          {"tensor", fault.finding.tensor},
                          {"lives", lives}});
      }
    }
  } catch (const ChannelClosed&) {
    return;
  } catch (const RunStopped& stop) {
    channel.send(json{{"error", stop.reason()}, {"misuse", true}});
  } catch (const TargetAbsent& reason) {
    channel.send(json{{"error", reason.what()}, {"absent", true}});
  } catch (const std::exception& error) {
    channel.send(json{{"error", error.what()}});
  }
}

}  // namespace

void serve_module(const std::filesystem::path& module, const std::string& target) {
  serve([&](const std::string& /*payload*/, json& list) {
    std::vector<OwnKernel> kernels;
    for (const Kernel& kernel : load_module(module, target)) {
      list.push_back(kernel_json(kernel));
      const auto timer = [kernel](const Call& call) {
        if (kernel.timer) return kernel.timer(call.c, call.inputs, call.outputs);
        return host_timer(call.inputs, call.outputs, std::bind_front(kernel.run, call.c));
      };
      kernels.push_back(
          {.run = [run = kernel.run](
                      const Call& call) { return run(call.c, call.inputs, call.outputs); },
           .inspect = [module] { return snapshot_of_process(module); },
           .timer = timer});
    }
    return kernels;
  });
}

void serve_own(const std::function<std::vector<OwnKernel>(const std::string&)>& load) {
  serve([&](const std::string& payload, json& list) {
    std::vector<OwnKernel> kernels = load(payload);
    for (const OwnKernel& kernel : kernels) list.push_back(kernel_json(kernel));
    return kernels;
  });
}

}  // namespace opdiff::worker
