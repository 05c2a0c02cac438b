// Compares two runs of a model on the same tokens. docs/trace.md describes it.
#pragma once

#include <opdiff/core/document.h>

namespace opdiff {

/// All but the first two may be empty.
struct TraceRequest {
  std::string reference;
  std::string target;
  std::string noise;      ///< a sound run whose distance from the reference is rounding alone
  std::string mapping;    ///< a file that aligns names and layouts
  std::string precision;  ///< the narrowest format that the target computes in
  std::string folder;     ///< where the guilty call is exported to
  std::string replay;     ///< the command that judges that folder
};

/// Throws `UsageError` for traces that cannot be read, have other tokens or share no tensor.
Document compare_traces(const TraceRequest& request);

}  // namespace opdiff
