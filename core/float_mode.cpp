#include <opdiff/core/float_mode.h>

namespace opdiff {
namespace {

/// The caller's environment; null while it is the one in force.
thread_local const std::fenv_t* set_aside = nullptr;

}  // namespace

FloatMode::FloatMode(Whose whose) : outer_(set_aside) {
  std::fegetenv(&found_);
  if (whose == own) {
    if (outer_ == nullptr) set_aside = &found_;
    std::fesetenv(FE_DFL_ENV);
  } else if (outer_ != nullptr) {
    set_aside = nullptr;
    std::fesetenv(outer_);
  }
}

FloatMode::~FloatMode() {
  std::fesetenv(&found_);
  set_aside = outer_;
}

}  // namespace opdiff
