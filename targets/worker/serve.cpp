#include <opdiff/targets/module.h>
#include <opdiff/targets/worker/channel.h>
#include <opdiff/targets/worker/worker.h>

#include <poll.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

namespace opdiff::worker {
namespace {

using nlohmann::json;

json kernel_json(const Kernel& kernel) {
  json claims;
  for (const Path& path : all_paths()) {
    json& ranges = claims[std::string(path.name)] = json::array();
    for (const Range& range : kernel.claims(path)) {
      ranges.push_back(
          {{"name", range.name}, {"values", range.values}, {"multiple_of", range.multiple_of}});
    }
  }
  return {{"op", kernel.op},
          {"paths", kernel.paths},
          {"claims", claims},
          {"deterministic", kernel.deterministic},
          {"max_shapes", kernel.max_shapes},
          {"identity", kernel.identity}};
}

void answer(const Channel& channel, const std::vector<Kernel>& kernels) {
  const json request = channel.receive();
  Storages storages;
  for (const std::size_t size : request["sizes"])
    storages.push_back(std::make_shared<Storage>(size));
  channel.receive(storages);

  const Case c = parse_case(request["case"].get<std::string>());
  const Outcome outcome =
      std::ranges::find(kernels, c.op, &Kernel::op)
          ->run(c, rebuild(request["inputs"], storages), rebuild(request["outputs"], storages));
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

}  // namespace

void serve(const std::filesystem::path& module, const std::string& target) {
  std::thread(exit_with_opdiff).detach();
  const Channel channel(worker_socket);
  try {
    const std::vector<Kernel> kernels = load_module(module, target);
    json list = json::array();
    for (const Kernel& kernel : kernels) list.push_back(kernel_json(kernel));
    channel.send(json{{"kernels", list}});
    for (;;) answer(channel, kernels);
  } catch (const ChannelClosed&) {
    return;
  } catch (const TargetAbsent& reason) {
    channel.send(json{{"error", reason.what()}, {"absent", true}});
  } catch (const std::exception& error) {
    channel.send(json{{"error", error.what()}});
  }
}

}  // namespace opdiff::worker
