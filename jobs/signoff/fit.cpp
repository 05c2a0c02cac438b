#include <opdiff/jobs/signoff/fit.h>

#include <opdiff/jobs/signoff/subject.h>
#include <opdiff/tolerance/compare.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace opdiff {
namespace {

/// Eight rungs to an octave, from 2^-8 to 2^19. The first is 0, and the last stands for none at
/// all.
constexpr int top_rung = 8 * 27;

double factor_at(int rung) {
  // As the file will have it.
  return rung == 0 ? 0 : std::stod(fmt::format("{:.3g}", std::exp2((rung / 8.0) - 8)));
}

/// Whether the statistics of the elements, and those of the gains, leave the headroom.
std::array<bool, 2> has_room(const JudgedCall& call, const Expectations& basis,
                             std::array<int, 2> rungs) {
  std::array room = {true, true};
  const Widening widening{"", factor_at(rungs[0]), factor_at(rungs[1])};
  for (std::size_t i = 0; i < basis.size(); ++i) {
    const Expectation expectation = widened(call.expectations[i], basis[i], widening);
    for (const Statistic& statistic :
         measure(expectation, call.outputs[expectation.name]).statistics)
      room[statistic.name.ends_with("gain") ? 1 : 0] &=
          statistic.share() * calibration_headroom <= 1;
  }
  return room;
}

double total_allowance(const Expectation& expectation) {
  double total = 0;
  for (Index i = 0; i < expectation.whole().allowance.size(); ++i) {
    const double allowance = expectation.whole().allowance.as<const double>()[i];
    if (std::isfinite(allowance)) total += allowance;
  }
  return total;
}

}  // namespace

ToleranceFit::ToleranceFit(const Operator& op, const Path& path) : op_(op) {
  for (const Path& sibling : sibling_paths(op, path)) bases_.push_back({sibling});
}

void ToleranceFit::fit(Basis& basis, const JudgedCall& call) {
  Case moved = call.c;
  moved.path = basis.path;
  const Expectations limits =
      &basis == bases_.data() ? call.expectations : op_.expectations(moved, call.inputs);
  std::unique_lock lock(mutex_);
  Rungs low = basis.rungs[call.c.inputs];
  lock.unlock();

  // Most cases need no more than an earlier one did.
  const std::array<bool, 2> room = has_room(call, limits, low);
  Rungs high = {room[0] ? low[0] : top_rung, room[1] ? low[1] : top_rung};
  while (high[0] - low[0] > 1 || high[1] - low[1] > 1) {
    const Rungs middle = {(low[0] + high[0] + 1) / 2, (low[1] + high[1] + 1) / 2};
    const std::array<bool, 2> fits = has_room(call, limits, middle);
    for (const int part : {0, 1}) (fits[part] ? high : low)[part] = middle[part];
  }

  const double ratio = total_allowance(limits[0]) / total_allowance(call.expectations[0]);
  lock.lock();
  Rungs& rungs = basis.rungs[call.c.inputs];
  rungs = {std::max(rungs[0], high[0]), std::max(rungs[1], high[1])};
  if (std::isfinite(ratio)) basis.ratios[{call.c.inputs, call.result.text}] = ratio;
}

void ToleranceFit::add(const JudgedCall& call) {
  if (call.expectations.empty()) return;
  for (Basis& basis : bases_) fit(basis, call);
  const auto squares =
      squares_between(call.outputs, references_of(call.expectations), call.expectations);
  const std::scoped_lock lock(mutex_);
  errors_[call.c.inputs].add(call.result.text, squares);
}

std::optional<Calibration> ToleranceFit::result(bool widens) const {
  const Basis* best = widens ? nullptr : bases_.data();
  double least = std::numeric_limits<double>::infinity();
  for (const Basis& basis : bases_) {
    const auto is_hopeless = [](const auto& entry) {
      return std::ranges::max(entry.second) == top_rung;
    };
    if (!widens || std::ranges::any_of(basis.rungs, is_hopeless)) continue;
    double looseness = 0;
    for (const auto& [key, ratio] : basis.ratios)
      looseness += std::log(std::max(1.0, ratio * factor_at(basis.rungs.at(key.first)[0])));
    if (looseness < least) std::tie(best, least) = std::pair(&basis, looseness);
  }
  if (best == nullptr) return {};
  Calibration calibration{op_.definition.name, std::string(bases_[0].path.name),
                          std::string(best->path.name)};
  for (const Family family : op_.fixtures.families) {
    const auto errors = errors_.find(std::string(name_of(family)));
    if (errors == errors_.end()) continue;
    const Rungs rungs = widens ? best->rungs.at(errors->first) : Rungs();
    calibration.families.push_back({errors->first, factor_at(rungs[0]), factor_at(rungs[1]),
                                    errors->second.cases(), errors->second.median(),
                                    errors->second.largest().error});
  }
  return calibration;
}

}  // namespace opdiff
