// Verdicts on made-up samples, and what a timer does with its calls. No test depends on a speed.
#include <opdiff/core/values.h>
#include <opdiff/jobs/regression/decide.h>
#include <opdiff/jobs/regression/limits.h>
#include <opdiff/jobs/regression/timing.h>
#include <opdiff/targets/wall_clock.h>

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <random>
#include <set>
#include <thread>

namespace opdiff::regression {
namespace {

/// Times with a log-normal spread, of which some were interrupted.
class Machine {
 public:
  Machine(double spread, double interrupted) : noise_(0, spread), interrupts_(interrupted) {}

  double time(double seconds) {
    return seconds * std::exp(noise_(bits_)) * (interrupts_(bits_) ? 8 : 1);
  }

  Summary repeat(double seconds, int count) {
    std::vector<double> times(count);
    for (double& each : times) each = time(seconds);
    return summarise(times);
  }

  /// Looks after every round, as eagerly as can be.
  Speed race(double ratio, const Rules& rules, std::size_t most = 200) {
    std::vector<double> ratios;
    Speed speed = Speed::ambiguous;
    while (speed == Speed::ambiguous && ratios.size() < most) {
      ratios.push_back(time(ratio) / time(1));
      speed = compare_rounds(ratios, rules).speed;
    }
    return speed;
  }

 private:
  std::mt19937_64 bits_{1};  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<> noise_;
  std::bernoulli_distribution interrupts_;
};

template <class Trial>
int count_of(Speed speed, int trials, const Trial& trial) {
  int count = 0;
  for (int i = 0; i < trials; ++i) count += static_cast<int>(trial() == speed);
  return count;
}

TEST(Rounds, TellEachChangeThroughInterruptions) {
  Machine machine(0.03, 0.1);
  for (const auto& [ratio, speed] :
       {std::pair(1.0, Speed::same), std::pair(1.1, Speed::slower), std::pair(0.9, Speed::faster)})
    EXPECT_GE(count_of(speed, 200, [&, r = ratio] { return machine.race(r, {}); }), 198) << ratio;
}

TEST(Rounds, KeepTheirRiskHoweverOftenTheyAreLookedAt) {
  Machine machine(0.3, 0.2);
  EXPECT_LE(
      count_of(Speed::slower, 400, [&] { return machine.race(1, {.margin = 0, .risk = 0.05}); }),
      10);
}

TEST(Rounds, ShareTheRiskAmongManyCases) {
  Machine machine(0.3, 0);
  const Rules rules{.margin = 0, .risk = 0.2};
  EXPECT_GT(count_of(Speed::slower, 500, [&] { return machine.race(1, rules, 60); }), 5);
  EXPECT_LE(count_of(Speed::slower, 500, [&] { return machine.race(1, rules.shared_by(500), 60); }),
            1);
}

TEST(Rounds, AreAmbiguousWhenFewOrWild) {
  EXPECT_EQ(least_rounds({}), 11);  // 2^11 / 12 is the first to pass 100
  EXPECT_EQ(compare_rounds(std::vector(10, 3.0), {}).speed, Speed::ambiguous);
  EXPECT_EQ(compare_rounds(std::vector(11, 3.0), {}).speed, Speed::slower);
  Machine machine(0.5, 0.3);
  EXPECT_GE(count_of(Speed::ambiguous, 100, [&] { return machine.race(1.1, {}, 30); }), 95);
}

TEST(Student, HasTheTablesValues) {
  EXPECT_NEAR(student_limit(1, 0.05), 12.706, 1e-3);
  EXPECT_NEAR(student_limit(2, 0.01), 9.925, 1e-3);
  EXPECT_NEAR(student_limit(9, 0.05), 2.262, 1e-3);
  EXPECT_NEAR(student_limit(30, 0.001), 3.646, 1e-3);
}

TEST(Moments, DoNotTakeDriftForAChange) {
  Machine machine(0.002, 0);
  const auto speed_at = [&](double ratio, const std::vector<Movement>& gauges = {}) {
    return compare_moments(machine.repeat(1, 50), machine.repeat(ratio, 50), gauges, {}).speed;
  };
  EXPECT_EQ(speed_at(1.01), Speed::same);
  EXPECT_EQ(speed_at(1.07), Speed::ambiguous);
  EXPECT_EQ(speed_at(1.1), Speed::slower);
  EXPECT_EQ(
      compare_moments(machine.repeat(1, 50), machine.repeat(1.1, 50), {}, {.drift = 0.1}).speed,
      Speed::ambiguous);
  EXPECT_EQ(speed_at(1.2), Speed::slower);
  EXPECT_EQ(speed_at(0.7), Speed::faster);
  EXPECT_EQ(speed_at(1.8, {{"memory", 1.3}}), Speed::ambiguous);
  EXPECT_EQ(speed_at(3, {{"memory", 1.3}}), Speed::slower);
  EXPECT_EQ(speed_at(1.2, {{"memory", 0.5}}), Speed::slower);
  EXPECT_EQ(speed_at(0.7, {{"memory", 0.7}}), Speed::ambiguous);
  EXPECT_EQ(speed_at(1, {{"memory", 0.7}}), Speed::ambiguous);
}

TEST(Moments, AreNotAlikeForBeingEquallyBusy) {
  Machine machine(0.002, 0);
  Summary before = machine.repeat(1, 50);
  Summary after = machine.repeat(1.7, 50);
  before.disturbance = after.disturbance = 2;
  EXPECT_EQ(compare_moments(before, after, {}, {}).speed, Speed::ambiguous);
  // NOLINTNEXTLINE(readability-suspicious-call-argument)
  EXPECT_EQ(compare_moments(after, before, {}, {}).speed, Speed::ambiguous);
  EXPECT_EQ(compare_moments(before, before, {}, {}).speed, Speed::same);
}

TEST(Moments, NeedMoreThanOneRepetitionAndDistrustFew) {
  Machine machine(0.2, 0);
  EXPECT_EQ(compare_moments(machine.repeat(1, 1), machine.repeat(9, 9), {}, {}).speed,
            Speed::ambiguous);
  const auto few = [&] {
    return compare_moments(machine.repeat(1, 3), machine.repeat(1, 3), {}, Rules().shared_by(1000))
        .speed;
  };
  EXPECT_GE(count_of(Speed::ambiguous, 1000, few), 999);
}

TEST(Limits, HoldPercentilesAndRates) {
  Service service{.tokens = 500, .seconds = 10};
  for (int i = 100; i > 0; --i) service.latencies.push_back(i / 100.0);
  const Load load{.latencies = {parse_latency_limit("P95=950ms"), parse_latency_limit("p96=950ms"),
                                parse_latency_limit("max=1")},
                  .tokens_per_second = 51,
                  .requests_per_second = 10};
  std::vector<Verdict> verdicts;
  for (const Check& check : hold_to_limits(service, load)) verdicts.push_back(check.verdict);
  using enum Verdict;
  EXPECT_THAT(verdicts, testing::ElementsAre(passed, failed, passed, failed, passed));
  service.tokens = 0;
  EXPECT_EQ(hold_to_limits(service, load)[3].verdict, unjudged);
  EXPECT_EQ(Load{.latencies = {parse_latency_limit("p99.9=1")}}.requests_for(3), 1002);
}

TEST(Work, CountsWhatACallMustDo) {
  const auto work_of = [](const char* text) {
    const Case c = read_case(text);
    const Operator& op = find_operator(c.op);
    return op.definition.work(c, op.fixtures.inputs_of(c));
  };
  const Work gemm = work_of("gemm path=bf16 m=3 n=5 k=7 batch=2");
  EXPECT_EQ(gemm.operations, 2 * 2 * 3 * 5 * 7);
  EXPECT_EQ(gemm.bytes, 2 * 2 * (21 + 35 + 15));
  EXPECT_EQ(work_of("attention path=fp32 batch=1 heads=2 q_len=4 kv_len=4 dim=8 causal=top_left")
                .operations,
            2 * 2 * 10 * 16);
  EXPECT_EQ(work_of("rope path=fp32 tokens=3 heads=1 dim=8 pairing=half table=true").bytes,
            (2 * 3 * 8 * 4) + (3 * 8) + (2 * 3 * 4 * 4));
}

/// A timer on a kernel that notes each call's input, and then overwrites it.
struct Spy {
  Spy() {
    const Case c = read_case("rope path=fp32 tokens=64 heads=8 dim=128 pairing=half inplace=true");
    const Operator& op = find_operator(c.op);
    const Tensors inputs = op.fixtures.inputs_of(c);
    const auto run = [=, this](const Case&, const Tensors& in, const Tensors& out) -> Outcome {
      places.push_back(in["x"].data);
      EXPECT_EQ(in["x"].data, out["y"].data);
      EXPECT_THAT(differing_elements(in["x"], inputs["x"]), testing::IsEmpty());
      clear(out["y"]);
      return {};
    };
    timer = timer_for(op, {.run = run}, c, inputs);
    places.clear();
  }

  [[nodiscard]] std::size_t distinct() const {
    return std::set(places.begin(), places.end()).size();
  }

  std::vector<const std::byte*> places;
  Timer timer;
};

TEST(Timers, RotateColdCallsPastTheCachesAndRestoreInputs) {
  Spy spy;
  const auto copies = static_cast<Index>(past_host_caches() / (std::size_t{64} * 8 * 128 * 4));
  EXPECT_GT(spy.timer(copies + 8, Cache::cold), 0);
  EXPECT_GE(spy.distinct(), 0.99 * static_cast<double>(copies));
  EXPECT_LT(spy.distinct(), spy.places.size());
}

TEST(Timers, KeepWarmCallsInOnePlace) {
  Spy spy;
  spy.timer(5, Cache::warm);
  EXPECT_EQ(spy.places.size(), 6);
  EXPECT_EQ(spy.distinct(), 1);
}

TEST(Timers, CountTheTimeThatAKernelWaits) {
  WallClock clock;
  clock.start();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  clock.stop();
  EXPECT_GE(clock.take(), 5e-3);
}

/// A second passes in each marked span.
class CountingClock : public Clock {
 public:
  void start() override {}
  void stop() override { ++spans_; }
  double take() override { return std::exchange(spans_, 0); }

 private:
  double spans_ = 0;
};

TEST(Timers, CountOnlyMarkedWorkOnADevicesOwnCopy) {
  Tensors inputs;
  inputs.assign("x", make_tensor(DType::fp32, {1024}, std::vector<double>(1024, 7)));
  std::shared_ptr<Storage> device;
  int copies = 0;
  const DeviceMemory memory{[&](std::size_t size) {
                              device = std::make_shared<Storage>(size);
                              return std::shared_ptr<std::byte>(device, device->data());
                            },
                            [&](void* to, const void* from, std::size_t size) {
                              ++copies;
                              std::memcpy(to, from, size);
                            },
                            [] {}};
  const auto call = [&](const Tensors& in, const Tensors&) -> Outcome {
    EXPECT_TRUE(in["x"].data >= device->data() && in["x"].data < device->data() + device->size());
    EXPECT_EQ(in["x"].as<float>()[1023], 7);
    const Timed outer;
    const Timed inner;
    return {};
  };
  EXPECT_EQ(
      device_timer(memory, std::make_shared<CountingClock>(), inputs, {}, call)(5, Cache::cold), 5);
  EXPECT_EQ(copies, 1);
}

}  // namespace
}  // namespace opdiff::regression
