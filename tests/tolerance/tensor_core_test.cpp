#include "support/npz.h"
#include "support/support.h"

#include <opdiff/core/random.h>
#include <opdiff/tolerance/tensor_core.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <sstream>

namespace opdiff::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

std::vector<double> values_of(const std::string& bytes, DType dtype) {
  std::vector<double> values(bytes.size() / size_of(dtype));
  decode(dtype, bytes.data(), values.data(), values.size());
  return values;
}

TensorCore core_of(Gpu gpu, DType operand) {
  return tensor_core(gpu, operand).value_or(TensorCore{});
}

struct Measured {
  DType operand;
  TensorCore core;
};

/// From a file's name, <gpu>_<format>[_<instruction>].
Measured measured_by(const std::string& stem) {
  const std::map<std::string, Gpu> gpus = {
      {"v100", Gpu::v100}, {"a100", Gpu::a100}, {"a2", Gpu::a100},   {"ada", Gpu::ada},
      {"l40s", Gpu::ada},  {"h100", Gpu::h100}, {"h200", Gpu::h100}, {"b200", Gpu::b200}};
  std::istringstream parts(stem);
  std::string gpu_name;
  std::string format;
  std::getline(std::getline(parts, gpu_name, '_'), format, '_');
  const Gpu gpu = gpus.at(gpu_name);
  const DType operand =
      choose_named("format", format == "e4m3" ? "e4m3fn" : format, all_formats()).dtype;
  return {operand, stem.ends_with("wgmma") ? core_of(gpu, operand) : mma_sync_core(gpu, operand)};
}

/// How many rows come out with the measured bits, in a whole vector and in the lane left over.
Index matching_rows(const TensorCore& core, const std::vector<double>& a,
                    const std::vector<double>& b, const std::vector<double>& c,
                    const std::string& d) {
  constexpr Index n = 9;
  const Index k = std::ssize(a) / std::ssize(c);
  const std::size_t width = size_of(core.accumulator);
  Index matches = 0;
  for (Index row = 0; row < std::ssize(c); ++row) {
    std::vector<double> columns;
    for (Index t = 0; t < k; ++t) columns.insert(columns.end(), n, b[(row * k) + t]);
    std::vector<double> sums(n, c[row]);
    multiply_add(core, 1, n, k, {&a[row * k], k}, {columns.data(), n}, {sums.data(), n});
    const Tensor bits = make_tensor(core.accumulator, {n}, sums);
    matches += static_cast<Index>(read_values(bits) == sums &&
                                  std::memcmp(bits[0].data, &d[row * width], width) == 0 &&
                                  std::memcmp(bits[n - 1].data, &d[row * width], width) == 0);
  }
  return matches;
}

TEST(TensorCore, ReproducesEveryMeasurementBitForBit) {
  const char* shared = std::getenv("OPDIFF_TEST_DATA");
  if (shared == nullptr)
    GTEST_SKIP() << "OPDIFF_TEST_DATA does not name a folder with tensor-cores/";
  for (const SimdLevel level : all_simd_levels()) {
    const Limits limits(level);
    Index matches = 0;
    for (const auto& file :
         std::filesystem::directory_iterator(std::filesystem::path(shared) / "tensor-cores")) {
      if (file.path().extension() != ".npz") continue;
      auto [operand, core] = measured_by(file.path().stem());
      const auto arrays = read_npz(file.path());
      for (const std::string suffix : {"", "16"}) {
        if (!arrays.contains("d" + suffix)) continue;
        core.accumulator = suffix.empty() ? DType::fp32 : DType::fp16;
        const Index rows = matching_rows(
            core, values_of(arrays.at("a"), operand), values_of(arrays.at("b"), operand),
            values_of(arrays.at("c" + suffix), core.accumulator), arrays.at("d" + suffix));
        EXPECT_EQ(rows, 5000) << file.path().stem() << " d" << suffix << " at " << name_of(level);
        matches += rows;
      }
    }
    EXPECT_EQ(matches, 260000);
  }
}

double dot(const TensorCore& core, const std::vector<double>& a, const std::vector<double>& b,
           double c) {
  multiply_add(core, 1, 1, std::ssize(a), {a.data(), 0}, {b.data(), 1}, {&c, 1});
  return c;
}

TEST(TensorCore, CutsEachTermAndTheSumTowardZero) {
  const TensorCore a100 = core_of(Gpu::a100, DType::bf16);
  const TensorCore h100 = core_of(Gpu::h100, DType::bf16);
  const std::vector<double> ones(4, 1.0);
  const std::vector<double> crumbs(4, 0x1p-25);
  EXPECT_EQ(dot(a100, ones, crumbs, 1), 1);
  EXPECT_EQ(dot(h100, ones, crumbs, 1), 1 + 0x1p-23);
  EXPECT_EQ(dot(h100, {3}, {0x1p-25}, 1), 1);
  EXPECT_EQ(dot(core_of(Gpu::h100, DType::e4m3fn), {0x1p-7}, {0x1p-7}, 1), 1);
}

TEST(TensorCore, PassesInfinitiesAndNansOn) {
  const TensorCore core = core_of(Gpu::h100, DType::bf16);
  EXPECT_EQ(dot(core, {infinity, 1}, {-2, 1}, 1), -infinity);
  EXPECT_EQ(dot(core, {0x1p100}, {0x1p100}, 0), infinity);
  EXPECT_EQ(dot(core, {0x1p100, 0x1p100}, {0x1p100, -0x1p100}, 0), 0);
  EXPECT_EQ(dot(core, {0x1p-70}, {0x1p-70}, 0), 0x1p-140);
  EXPECT_TRUE(std::isnan(dot(core, {infinity}, {0}, 1)));
  EXPECT_TRUE(std::isnan(dot(core, {infinity, infinity}, {1, -1}, 1)));
}

TEST(TensorCore, AMatrixProductIsItsDotProducts) {
  constexpr Index m = 19;
  constexpr Index n = 11;
  constexpr Index k = 75;
  const Random random("product");
  const auto a = read_values(draw_tensor(random, {"a", DType::e4m3fn, {m, k}}, {}));
  const Tensor b = draw_tensor(random, {"b", DType::e4m3fn, {k, n}}, {});
  for (const TensorCore& core :
       {core_of(Gpu::ada, DType::e4m3fn), mma_sync_core(Gpu::h100, DType::e4m3fn)}) {
    std::vector<double> c(m * n, 0.5);
    multiply_add(core, m, n, k, {a.data(), k}, {read_values(b).data(), n}, {c.data(), n});
    for (Index i = 0; i < m * n; ++i) {
      const auto row = a.begin() + (i / n * k);
      ASSERT_EQ(c[i], dot(core, {row, row + k}, read_values(b.slice(1, i % n, 1)), 0.5));
    }
  }
}

TEST(TensorCore, AGpuLacksTheFormatsThatCameLater) {
  EXPECT_FALSE(tensor_core(Gpu::v100, DType::bf16));
  EXPECT_FALSE(tensor_core(Gpu::a100, DType::e4m3fn));
  EXPECT_FALSE(tensor_core(Gpu::h100, DType::fp32));
}

}  // namespace
}  // namespace opdiff::test
