#pragma once

#include <opdiff/core/errors.h>
#include <opdiff/core/finding.h>
#include <opdiff/core/snapshot.h>
#include <opdiff/ops/statement.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace opdiff {

/// This machine lacks the target's library or hardware. A target that is there and fails to start
/// is a plain `UsageError`.
class TargetAbsent : public UsageError {
 public:
  using UsageError::UsageError;
};

/// A call that went wrong in a way that can be named. Any other exception is a plain `crash`.
class KernelFault : public std::runtime_error {
 public:
  /// A worker whose process is spoilt, as by a fault on its GPU, is replaced.
  enum class Process : std::uint8_t { sound, spoilt };

  explicit KernelFault(Finding found, Process state = Process::sound)
      : std::runtime_error(found.message), finding(std::move(found)), process(state) {}

  Finding finding;
  Process process;
};

/// A kernel's answer to a case that it does not take. Errors are thrown instead.
struct Unsupported {
  std::string reason;
};

struct Computed {
  Settings details;  ///< for the report, such as the algorithm that a library chose
};

using Outcome = std::variant<Computed, Unsupported>;

/// Whether a timed call finds its tensors in the caches.
enum class Cache : std::uint8_t { cold, warm };

/// Makes one call so many times, and gives the seconds that the kernel alone took over them.
using Timer = std::function<double(Index calls, Cache)>;

/// One operator as some back end computes it.
struct Kernel {
  std::string op;
  /// The paths that it claims to follow. It can also be judged on any with the same formats.
  std::vector<std::string> paths;
  /// The options that it takes, with the values to sweep; one with no values is taken but not
  /// swept. A case that sets any other option is unsupported.
  std::function<Sweep(const Path&)> claims;
  /// Tensors are in host memory, strided as the case says. Each one's `storage` includes its guard
  /// bands.
  std::function<Outcome(const Case&, const Tensors& inputs, const Tensors& outputs)> run;
  bool deterministic = false;  ///< whether repeats must agree bit for bit
  bool reentrant = false;      ///< if not, it is only called on the thread that started the run
  /// Caps the quick tier's shapes, for a kernel that compiles each; 0 for no cap.
  Index max_shapes = 0;
  Settings identity;    ///< for the report, such as the device and the library's version
  Statement statement;  ///< its user's: limits on sizes, and its layout
  /// Whether a call is also judged after one on other values at the same shape. A kernel that
  /// autotunes, or allocates its results, can inherit right ones.
  bool warms_up = false;
  bool takes_any_strides = false;  ///< for a built-in kernel: whether its inputs can be far apart
  std::vector<std::string> not_covered;  ///< guards that cannot apply to it
  /// What has been loaded for it by now. If this is empty, the kernel is a part of opdiff.
  std::function<Snapshot()> inspect;
  /// For a kernel that is not timed by calling `run` here, as one in a worker or on a device is
  /// not. A kernel in a worker keeps only its latest timer.
  std::function<Timer(const Case&, const Tensors& inputs, const Tensors& outputs)> timer;
};

struct Target {
  std::string name;
  std::vector<Kernel> kernels;
};

}  // namespace opdiff
