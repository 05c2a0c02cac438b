#pragma once

#include <cfenv>

namespace opdiff {

/// Sets this thread's rounding mode, flush-to-zero and traps while it lives. It then puts back what
/// it found, whatever has been done to them since.
class FloatMode {
 public:
  enum Whose : bool {
    /// The defaults, for opdiff's arithmetic. Each way into opdiff starts with this.
    own,
    /// What the thread had when it came into opdiff, for a kernel.
    callers,
  };

  explicit FloatMode(Whose whose = own);
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

 private:
  std::fenv_t found_{};
  const std::fenv_t* outer_;
};

}  // namespace opdiff
