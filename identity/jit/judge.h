#pragma once

#include <opdiff/identity/jit/findings.h>
#include <opdiff/identity/jit/kept.h>

namespace opdiff::jit {

struct Use {
  pid_t id;
  const Process& process;
  bool is_new;                ///< whether the process has just published the entry
  const Invocation* compile;  ///< the run of nvcc that made it, if it is new and that was seen
};

using Notify = std::function<void(const std::string&)>;

/// Answers the audit's questions for one use of an entry, all but its origin. Keeps the inputs if
/// they are the first that are known to give its code.
KernelFindings judge(Entry entry, const Use& use, const Kept& kept, const Notify& notify);

}  // namespace opdiff::jit
