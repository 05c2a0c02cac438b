#pragma once

#include <opdiff/check/run.h>
#include <opdiff/core/document.h>

namespace opdiff {

struct CalibrationRequest {
  Request request;  ///< of one target, or of any number of exported folders
  Index seeds = 4;  ///< from the request's own on
  bool admits_unexplained = false;
};

struct Calibrated {
  Document document;
  std::string toml;  ///< empty unless the document's verdict is a pass
};

/// Measures a trusted kernel. One that is wrong in any way but its precision is refused.
Calibrated calibrate(const CalibrationRequest& what, const Observer& observer = {});

}  // namespace opdiff
