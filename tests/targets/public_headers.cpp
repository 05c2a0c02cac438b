// Compiled as C++17, and never run.
#include <opdiff/check/compare.h>
#include <opdiff/check/judge.h>
#include <opdiff/check/run.h>
#include <opdiff/core/values.h>
#include <opdiff/gtest.h>
#include <opdiff/jobs/gate/self_check.h>
#include <opdiff/ops/attention.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/ops/rope.h>

#if defined(EIGEN_WORLD_VERSION) || defined(FMT_VERSION) || defined(HWY_TARGET)
#error "a public header exposes one of opdiff's libraries"
#endif
