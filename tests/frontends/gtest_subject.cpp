// A user's test program with sound and faulty kernels. tests/python/test_googletest.py runs it.
#include <opdiff/gtest_cuda.h>

#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

// CUDA's runtime, imitated: work waits in a queue until it is synchronised.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
namespace {
std::deque<std::function<void()>> queue;
cudaError_t last_error = cudaSuccess;
}  // namespace

cudaError_t cudaGetDeviceCount(int* /*count*/) {
  return std::getenv("NO_GPU") != nullptr ? cudaErrorNoDevice : cudaSuccess;
}
const char* cudaGetErrorString(cudaError_t /*error*/) { return "an imitated error"; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = reinterpret_cast<cudaStream_t>(&queue);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, std::size_t size) {
  *start = std::malloc(size);
  return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
  std::free(start);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/) {
  std::memcpy(to, from, size);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  for (; !queue.empty(); queue.pop_front()) queue.front()();
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace {

using namespace opdiff;

/// As the testing plugin does, it drops a term where m is 109.
template <class T>
void gemm(View<const T> a, View<const T> b, View<T> c) {
  for (Index i = 0; i < c.shape[0]; ++i) {
    for (Index j = 0; j < c.shape[1]; ++j) {
      float sum = 0;
      for (Index p = c.shape[0] == 109 ? 1 : 0; p < a.shape[1]; ++p) sum += a(i, p) * b(j, p);
      c(i, j) = sum;
    }
  }
}

OPDIFF_TEST(Sound, Fp32, "gemm path=fp32 axes.b=n,k m=3,4 n=6 k=7", gemm<float>);
OPDIFF_TEST(Sound, Fp16, "gemm path=fp16 axes.b=n,k max_shapes=2 tier=full seed=3", gemm<fp16>);
OPDIFF_TEST(Faulty, Term, "gemm path=fp32 axes.b=n,k m=109 n=6 k=7", gemm<float>);
OPDIFF_TEST(Faulty, Type, "gemm path=bf16 m=3 n=6 k=7", gemm<fp16>);
OPDIFF_TEST(Faulty, Statement, "gemm path=bf17", gemm<bf16>);
OPDIFF_TEST(Faulty, Parameters, "gemm path=fp32 m=3 n=6 k=7",
            [](View<float> /*a*/, View<float> /*b*/) {});
OPDIFF_TEST(Faulty, Skips, "gemm path=fp32 m=3 n=6 k=7", [] { return Unsupported{"never"}; });

OPDIFF_CUDA_TEST(Sound, Launch, "gemm path=fp32 axes.b=n,k m=3 n=6 k=7",
                 [](View<const float> a, View<const float> b, View<float> c, cudaStream_t stream) {
                   reinterpret_cast<decltype(queue)*>(stream)->emplace_back([=] { gemm(a, b, c); });
                 });
OPDIFF_CUDA_TEST(Faulty, Overrun, "gemm path=fp32 m=3 n=6 k=7",
                 [](View<float> c) { queue.emplace_back([=] { c(3, 0) = 0; }); });
OPDIFF_CUDA_TEST(Faulty, Launch, "gemm path=fp32 m=3 n=6 k=7",
                 [] { last_error = cudaErrorInvalidConfiguration; });

TEST(Faulty, Matcher) {
  const std::vector<float> a = {1, 2, 3, 4};
  const std::vector<float> c = {7, 10, 15, 23};
  const Tensor square = tensor_at(a.data(), {2, 2});
  EXPECT_THAT(tensor_at(c.data(), {2, 2}), IsResultOf("gemm", {square, square}));
}

}  // namespace
