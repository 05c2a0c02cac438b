#include <opdiff/core/lists.h>
#include <opdiff/core/threads.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/trace/comparison.h>
#include <opdiff/jobs/trace/margins.h>

#include <fmt/format.h>

#include <bit>
#include <mutex>
#include <span>

namespace opdiff {
namespace trace {
namespace {

/// Up to this many calls, every one is judged. Beyond it, those of steps 0, 1, 2, 4, 8 and so on
/// are, and any other whose result nears the band.
constexpr Index most_calls = 2000;
constexpr double near = 0.5;

class Comparer {
 public:
  explicit Comparer(Comparison& comparison) : all_(comparison) {
    Index calls = 0;
    for (const AlignedStep& step : all_.alignment.steps)
      calls +=
          std::ranges::count_if(step.pairs, [](const Pair& pair) { return !!pair.entry->call; });
    judges_all_ = calls <= most_calls;
  }

  void compare_step(Index number) {
    const AlignedStep& step = all_.alignment.steps[number];
    const std::size_t start = all_.observations.size();
    for (const std::size_t place : step.compared) {
      const Pair& pair = step.pairs[place];
      all_.observations.push_back({{&step, &pair, width_of(pair, all_.reference)}, number});
    }
    const std::span<Observation> own = std::span(all_.observations).subspan(start);
    const auto for_each = [&](const std::function<void(Index)>& body) {
      if (step.is_streamed) parallel_for(std::ssize(own), body);
      for (Index i = 0; i < std::ssize(own) && !step.is_streamed; ++i) body(i);
    };
    std::vector<Distance> noise(own.size());
    for_each([&](Index i) { measure_one(own[i], noise[i]); });
    place_in_band(own, noise);
    const bool is_due = judges_all_ || number == 0 || std::has_single_bit<std::size_t>(number);
    for_each([&](Index i) { judge_own(own[i], is_due); });
    const Pair* logits = nullptr;
    for (Observation& each : own) {
      each.distance.rows = std::vector<float>();
      if (each.site.pair->is_logits) logits = each.site.pair;
    }
    if (logits != nullptr) all_.logits.add(*logits, number);
  }

 private:
  void measure_one(Observation& each, Distance& noise) const {
    const Pair& pair = *each.site.pair;
    const Elements reference(pair.reference);
    const double least = format_of(all_.precisions.working()).smallest_normal();
    each.distance = measure(reference, Elements(pair.target), each.site.width, least);
    each.worst = each.distance.worst();
    if (!pair.noise) return;
    noise = measure(reference, Elements(pair.noise), each.site.width, least);
    if (noise.non_finite > 0) {
      throw UsageError(fmt::format("{} is not finite, so that run is no measure of rounding",
                                   pair.noise.stored->name));
    }
    each.noise = noise.typical;
    each.is_as_noise = noise.typical == each.distance.typical && noise.worst() == each.worst;
  }

  void place_in_band(std::span<Observation> step, const std::vector<Distance>& noise) {
    const DType working = all_.precisions.working();
    Band band(working,
              all_.noise ? narrower(all_.noise->precision, all_.precisions.reference) : working);
    bool has_noise = false;
    Index tokens = 0;  // of the last choice
    bool most_chose_alike = false;
    for (std::size_t i = 0; i < step.size(); ++i) {
      Observation& each = step[i];
      const Pair& pair = *each.site.pair;
      if (is_integer(pair.reference.dtype())) {
        // Rounding can tip a few choices. It cannot tip most, nor any before there is rounding.
        const Index size = element_count(pair.entry->shape);
        const bool may_be_tipped =
            has_noise && lower_case(pair.entry->name).find("pos") == std::string::npos &&
            (has_chosen_ || size < margins::sample_rows || 2 * each.distance.differing <= size);
        if (each.distance.differing > 0 && !may_be_tipped)
          each.standing = {.share = std::numeric_limits<double>::infinity(),
                           .test = Test::integers};
        has_chosen_ = has_chosen_ || (each.distance.differing > 0 && may_be_tipped);
        tokens = pair.entry->shape.size() < 2 ? size : size / pair.entry->shape.back();
        most_chose_alike = 3 * each.distance.differing <= tokens && tokens > 1;
        continue;
      }
      // Rows that are sorted by expert no longer line up, and their error is no noise to inherit.
      const bool is_by_token = std::ssize(each.distance.rows) == tokens;
      std::optional<Band> aside;
      each.standing = (has_chosen_ && most_chose_alike && !is_by_token ? aside.emplace(band) : band)
                          .next(pair.entry->name, each.site.width, each.distance,
                                pair.noise ? &noise[i] : nullptr);
      const bool is_beyond_tipping =
          most_chose_alike && is_by_token && each.standing.median_share > margins::beside_tipped;
      each.after_choice = has_chosen_ && !is_beyond_tipping;
      if (has_chosen_ && is_beyond_tipping && each.standing.test != Test::non_finite)
        each.standing.test = Test::typical;
      has_noise = has_noise || each.worst > 0;
    }
  }

  std::optional<Account> wrong_constant(const Site& site) {
    for (const Setting& constant : site.pair->entry->call->constants) {
      const Pair* pair = site.step->find(constant.value);
      if (pair == nullptr || !pair->target) continue;
      const std::pair key(pair->reference.stored, pair->target.stored);
      if (const std::scoped_lock lock(mutex_); agreeing_.contains(key)) continue;
      if (auto account = compare_constant(site, constant, all_.precisions.working()))
        return account;
      const std::scoped_lock lock(mutex_);
      agreeing_.insert(key);
    }
    return {};
  }

  void judge_own(Observation& each, bool is_due) {
    Site& site = each.site;
    const RecordedCall* call = each.entry().call.get();
    site.worst_row = each.standing.row;
    site.rows = rows_to_judge(each.distance.rows, site.worst_row);
    if (site.rows.empty() || (call == nullptr && site.pair->terms.empty())) return;
    Precisions precisions = all_.precisions;
    // A recorded call shows its formats. Another engine's are known only by the noise run.
    if (!site.pair->target_entry->call && (call != nullptr || !has_calls()))
      precisions.noise = margins::over_noise * each.noise.value_or(0);
    if (call == nullptr) {
      each.own = each.worst == 0 ? OwnVerdict{Guilt::cleared} : judge_sum(site, precisions);
    } else if (const DType dtype = site.pair->target.dtype();
               site.pair->target_entry->call && size_of(dtype) > 1 && !is_integer(dtype) &&
               rounding_of(dtype) > rounding_of(precisions.working()) && each.worst > 0) {
      each.own = {Guilt::guilty, Account{Kind::precision,
                                         fmt::format("is computed in {}, where {} was stated",
                                                     name_of(dtype), name_of(precisions.target))}};
    } else if (auto account = wrong_constant(site)) {
      each.own = {Guilt::guilty, std::move(account)};
    } else if (is_due || each.standing.share > near) {
      each.own = judge_call(site, precisions);
      if (each.own.guilt == Guilt::cleared && !call->columns.empty() &&
          each.standing.share > near && !columns_are_typical(each))
        each.own = {.reason = "its error lies in columns whose weights were not kept"};
    }
  }

  [[nodiscard]] bool has_calls() const {
    return std::ranges::any_of(all_.target.steps[0].entries,
                               [](const Entry& entry) { return !!entry.call; });
  }

  /// Whether the columns that were judged err as the rest do.
  static bool columns_are_typical(const Observation& each) {
    const Site& site = each.site;
    const std::vector<Index>& columns = each.entry().call->columns;
    const Tensor ours = Elements(site.pair->reference).rows(site.rows, site.width);
    const Tensor theirs = Elements(site.pair->target).rows(site.rows, site.width);
    const Distance kept =
        measure(take(columns, ours, 1), take(columns, theirs, 1), std::ssize(columns));
    return each.distance.typical <= margins::channel * kept.typical &&
           each.worst <= margins::row * kept.worst() &&
           each.distance.channel <= margins::row * kept.channel;
  }

  Comparison& all_;
  bool judges_all_;
  bool has_chosen_ = false;
  std::mutex mutex_;
  std::set<std::pair<const StoredTensor*, const StoredTensor*>> agreeing_;
};

/// What is too small to tell from one step's few tokens may be plain in all steps together.
void pool(std::vector<Observation>& observations) {
  std::map<std::string_view, std::vector<Observation*>> by_name;
  for (Observation& each : observations) {
    if (!each.after_choice) by_name[each.entry().name].push_back(&each);
  }
  for (auto& [name, steps] : by_name) {
    if (steps.size() < 2 || std::ranges::any_of(steps, &Observation::is_excused)) continue;
    std::vector<float> growths;
    double rows = 0;
    for (const Observation* each : steps) {
      growths.push_back(static_cast<float>(each->standing.growth));
      rows += each->standing.distinct_rows;
    }
    // The lower median, so that one unstable step of two decides nothing.
    std::ranges::sort(growths);
    const double limit = growth_limit(rows);
    if (growths[(growths.size() - 1) / 2] <= limit) continue;
    for (Observation* each : steps) {
      Standing& standing = each->standing;
      if (standing.share > 1 || standing.growth <= limit) continue;
      standing.ceiling *= limit / growth_limit(standing.distinct_rows);
      standing.share = standing.growth / limit;
      each->is_pooled = true;
    }
  }
}

void open_all(Comparison& all) {
  const TraceRequest& request = all.request;
  if (!request.folder.empty()) require_unused(request.folder);
  if (!request.mapping.empty()) all.mapping = read_mapping(request.mapping);
  const std::string stated = request.precision.empty() ? all.mapping.precision : request.precision;
  if (!stated.empty())
    choose("precision", stated, {"fp64", "fp32", "tf32", "bf16", "fp16", "e4m3fn", "e5m2"});
  all.reference = open_trace(request.reference);
  all.target = open_trace(request.target);
  if (!request.noise.empty()) {
    all.noise = open_trace(request.noise);
    if (std::filesystem::equivalent(request.noise, request.target))
      throw UsageError("the noise run is the target, which would set its own tolerance");
  }
  if (!all.mapping.order.empty()) impose_order(all.reference, all.mapping.order);
  all.alignment = align(all.reference, all.target, all.noise ? &*all.noise : nullptr, all.mapping);
  std::set<const StoredTensor*> matched;
  for (const AlignedStep& step : all.alignment.steps) {
    for (const Pair& pair : step.pairs) {
      if (pair.target)
        matched.insert({pair.reference.stored, pair.target.stored, pair.noise.stored});
    }
  }
  if (all.noise) all.noise->precision = precision_of(*all.noise, matched);
  all.precisions = {precision_of(all.reference, matched),
                    stated.empty() ? precision_of(all.target, matched) : find_dtype(stated)};
}

bool noise_is_the_target(const std::vector<Observation>& observations) {
  const auto is_noisy = [](const Observation& each) {
    return each.noise && each.distance.typical > 0;
  };
  return std::ranges::any_of(observations, is_noisy) &&
         std::ranges::all_of(
             observations, [](const Observation& each) { return !each.noise || each.is_as_noise; });
}

}  // namespace

bool Observation::diverges() const {
  if (own.guilt == Guilt::guilty || standing.test == Test::non_finite) return true;
  return standing.share > 1 && !is_excused() && !after_choice;
}

}  // namespace trace

Document compare_traces(const TraceRequest& request) {
  trace::Comparison all{request};
  trace::open_all(all);
  trace::Comparer comparer(all);
  for (Index step = 0; step < std::ssize(all.alignment.steps); ++step) comparer.compare_step(step);
  if (trace::noise_is_the_target(all.observations)) {
    TraceRequest alone = request;
    alone.noise.clear();
    Document document = compare_traces(alone);
    document.parts.push_back({.paragraphs = {"The noise run was not used: it equals the target, "
                                             "which would set its own tolerance."}});
    return document;
  }
  trace::pool(all.observations);
  trace::explain(all);
  return trace::document_of(all);
}

}  // namespace opdiff
