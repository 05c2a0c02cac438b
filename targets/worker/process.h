#pragma once

#include <opdiff/targets/worker/channel.h>
#include <opdiff/targets/worker/worker.h>

#include <sys/types.h>

namespace opdiff::worker {

/// A worker that died or fell silent.
class WorkerLost : public KernelFault {
 public:
  WorkerLost(Finding found, bool hung) : KernelFault(std::move(found)), silent(hung) {}

  bool silent;
};

/// A worker, started again whenever it is needed.
class Process : public std::enable_shared_from_this<Process> {
 public:
  explicit Process(Command command) : command_(std::move(command)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  /// The worker's list of kernels.
  nlohmann::json start();
  void start_if_stopped();

  /// The answer to a question that comes with no tensors.
  nlohmann::json ask(const nlohmann::json& question);

  /// Calls the kernel at that place in the list, and waits for up to `seconds`.
  Outcome run(std::size_t kernel, const Call& call, double seconds);

  /// Leaves the call with the worker, which repeats it there. It ends any earlier timer.
  Timer timer(std::size_t kernel, const Call& call, double seconds);

 private:
  /// Sends the call and its tensors, and if they come back, takes them.
  nlohmann::json send(nlohmann::json request, const Call& call, double seconds);
  nlohmann::json exchange(double seconds,
                          const std::function<nlohmann::json(const Channel&)>& talk);
  /// The wait status.
  int stop(int grace_milliseconds = 2000);

  Command command_;
  pid_t id_ = 0;
  int socket_ = -1;
  std::weak_ptr<Process*> timer_;  ///< alive while the worker holds a timer that is in use
};

}  // namespace opdiff::worker
