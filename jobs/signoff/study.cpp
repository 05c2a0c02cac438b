#include <opdiff/jobs/signoff/study.h>

#include <opdiff/check/diagnose/evidence.h>
#include <opdiff/core/hash.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/signoff/subject.h>
#include <opdiff/tolerance/calibration.h>

namespace opdiff {
namespace {

bool admits_all_of(const Path& loose, const Path& tight) {
  return format_of(loose.operand).mantissa_bits <= format_of(tight.operand).mantissa_bits &&
         std::ranges::all_of(tight.shortcuts, std::bind_front(&Path::admits, std::cref(loose)));
}

bool passes_as(const Operator& op, const Path& path, const JudgedCall& call) {
  Evidence moved{call.c, call.inputs, call.outputs};
  moved.c.path = path;
  const Status status = judge_again(op, moved).status;
  return status == Status::passed || status == Status::mistrusted;
}

}  // namespace

// A tolerance file does not change what a path is.
Study::Study(const Operator& op, const Path& path)
    : op_(find_operator(op.definition.name)),
      declared_(path),
      candidates_(sibling_paths(op, path)) {}

void Study::try_paths(const JudgedCall& call) {
  std::unique_lock lock(mutex_);
  const std::vector<Path> candidates = candidates_;
  lock.unlock();
  const auto is_calibrated = [](const Expectation& each) {
    return contains(each.spreads, calibrated_spread, &Spread::source);
  };
  std::vector<Path> passed;
  if (call.result.status != Status::failed &&
      std::ranges::none_of(call.expectations, is_calibrated))
    passed.push_back(declared_);
  for (const Path& path : candidates) {
    if (std::ranges::any_of(passed, std::bind_front(admits_all_of, std::cref(path)))) continue;
    if (passes_as(op_, path, call)) {
      passed.push_back(path);
      continue;
    }
    const std::scoped_lock erasing(mutex_);
    std::erase_if(candidates_, [&](const Path& other) { return other.name == path.name; });
  }
}

void Study::add(const JudgedCall& call) {
  const std::string& text = call.result.text;
  if (!call.c.far.empty()) return;
  if (op_.rule || !call.expectations.empty()) try_paths(call);
  const std::string hash = hash_tensors(call.outputs);
  const double size = op_.definition.signature(call.c).memory_needed();
  std::vector<Squares> own;
  std::vector<Squares> total;
  if (!call.expectations.empty()) {
    own = squares_between(call.outputs, references_of(call.expectations), call.expectations);
    total =
        squares_between(call.outputs, op_.reference(call.c, unquantised(op_, call.c, call.inputs)),
                        call.expectations);
  }
  const std::scoped_lock lock(mutex_);
  if (call.result.status == Status::passed) hashes_[call.c.inputs][{size, text}] = hash;
  if (own.empty()) return;
  own_[call.c.inputs].add(text, own);
  total_[call.c.inputs].add(text, total);
}

std::string Study::path_followed() const {
  const auto looseness = [](const Path& path) {
    return std::pair(-format_of(path.operand).mantissa_bits, path.shortcuts.size());
  };
  return candidates_.empty() ? "" : std::string(std::ranges::min(candidates_, {}, looseness).name);
}

std::vector<FamilyErrors> Study::errors() const {
  std::vector<FamilyErrors> all;
  for (const Family family : op_.fixtures.families) {
    const std::string name(name_of(family));
    if (!total_.contains(name)) continue;
    const ErrorTally& total = total_.at(name);
    const auto [error, text] = total.largest();
    all.push_back(
        {name, total.cases(), own_.at(name).largest().error, total.median(), error, text});
  }
  return all;
}

std::vector<Witness> Study::witnesses(bool with_hashes) const {
  std::vector<Witness> all;
  for (const auto& [inputs, cases] : hashes_) {
    for (const Index place : evenly_spaced(std::ssize(cases), 3)) {
      const auto& [key, hash] = *std::next(cases.begin(), place);
      all.push_back({key.second, with_hashes ? hash : ""});
    }
  }
  return all;
}

}  // namespace opdiff
