#include <opdiff/tolerance/moe.h>

#include <opdiff/core/lists.h>
#include <opdiff/reference/moe.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/row_terms.h>
#include <opdiff/tolerance/rows.h>

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace opdiff {
namespace {

struct Objection {
  Kind kind;
  std::string message;
};

/// One token's keys, as low and as high as a sound kernel may find them.
class Bounds {
 public:
  Bounds(const Routing& routing, Index token, double reach, double least)
      : routing_(routing), route_(routing.route), token_(token) {
    const Matrix exponents = finite_part(routing.exponents.row(token)).abs();
    const Matrix keys = routing.keys.row(token);
    // A score near 1 does not feel its exponent.
    const Matrix scores = routing.scores.row(token);
    const Matrix slack =
        reach * (scores * (1 + exponents * (1 - scores)) + finite_part(keys).abs()) + least;
    low_ = keys - slack;
    high_ = keys + slack;
  }

  [[nodiscard]] std::optional<Objection> objection(const std::vector<Index>& ids) const {
    const Index size = route_.experts / route_.groups;
    std::vector<Index> best_left(route_.groups, -1);
    for (Index e = 0; e < route_.experts; ++e) {
      Index& best = best_left[e / size];
      if (!contains(ids, e) && (best < 0 || low_(e) > low_(best))) best = e;
    }
    const auto key_left = [&](Index group) {
      return best_left[group] < 0 ? -std::numeric_limits<double>::infinity()
                                  : low_(best_left[group]);
    };

    // The groups kept are those used, those clearly among the best, and the most harmless others.
    const std::vector<double> low = routing_.group_scores(low_.data());
    const std::vector<double> high = routing_.group_scores(high_.data());
    const Index count = route_.kept_groups();
    const double entry = low[ranking(low)[count - 1]];
    std::set<Index> kept;
    for (const Index id : ids) {
      if (high[id / size] < entry)
        return Objection{
            Kind::mask,
            fmt::format("token {} picks expert {}, whose group {} is not among its best {}", token_,
                        id, id / size, count)};
      kept.insert(id / size);
    }
    const double exit = count < route_.groups ? high[ranking(high)[count]]
                                              : -std::numeric_limits<double>::infinity();
    std::vector<Index> open;
    for (Index group = 0; group < route_.groups; ++group) {
      if (low[group] > exit) kept.insert(group);
      if (high[group] >= entry) open.push_back(group);
    }
    if (std::ssize(kept) > count)
      return Objection{
          Kind::mask, fmt::format("token {} picks from groups that cannot all be among its best {}",
                                  token_, count)};
    std::ranges::sort(open, {}, key_left);
    for (std::size_t i = 0; std::ssize(kept) < count; ++i) kept.insert(open[i]);

    const Index worst = std::ranges::min(ids, {}, [&](Index id) { return high_(id); });
    const Index rival = std::ranges::max(kept, {}, key_left);
    if (high_(worst) >= key_left(rival)) return {};
    const double own = routing_.keys(token_, worst);
    const double other = routing_.keys(token_, best_left[rival]);
    const bool is_close =
        other - own < 0x1p-7 * std::max(routing_.scores(token_, worst), std::abs(own));
    return Objection{
        is_close ? Kind::precision : Kind::unexplained,
        fmt::format("token {} picks expert {} (score {:.7g}) over expert {} ({:.7g}){}", token_,
                    worst, own, best_left[rival], other,
                    is_close ? ", as if scores were held in 16 bits" : "")};
  }

 private:
  const Routing& routing_;
  const MoeRoute& route_;
  Index token_;
  Matrix low_;
  Matrix high_;
};

/// What any score may be off by. A sigmoid made of a tanh errs as 1 does; a softmax may be flushed.
double least_error(const MoeRoute& route, const Path& path) {
  if (route.scoring == MoeRoute::Scoring::softmax) return 0x1p-126;
  return path.admits(Shortcut::approximate_functions) ? margins::approximate / 4
                                                      : 2 * margins::wide_floor;
}

std::optional<Mismatch> judge_choices(const Routing& routing, const Path& path, const Matrix& ids) {
  const MoeRoute& route = routing.route;
  const double reach =
      path.rounds(Shortcut::eager_steps) ? format_of(path.storage).epsilon() : margins::fp32_choice;
  std::optional<Mismatch> mismatch;
  for (Index token = 0; token < route.tokens; ++token) {
    const std::vector<Index> own(ids.row(token).begin(), ids.row(token).end());
    std::optional<Objection> objection;
    if (const auto [least, most] = std::ranges::minmax(own); least < 0 || most >= route.experts) {
      objection = {Kind::layout, fmt::format("token {} picks expert {}, of {}", token,
                                             least < 0 ? least : most, route.experts)};
    } else if (std::set(own.begin(), own.end()).size() < own.size()) {
      objection = {Kind::layout, fmt::format("token {} picks one expert twice", token)};
    } else {
      objection = Bounds(routing, token, reach, least_error(route, path)).objection(own);
    }
    if (!objection) continue;
    // Among many wrong choices, some are close by chance.
    if (!mismatch) mismatch = {objection->kind, objection->message, "ids"};
    if (mismatch->kind == Kind::precision && objection->kind != Kind::precision)
      mismatch = {objection->kind, objection->message, "ids", mismatch->elements};
    for (Index j = 0; j < route.top_k; ++j) mismatch->elements.push_back((token * route.top_k) + j);
  }
  return mismatch;
}

}  // namespace

Ruling rule_on_route(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const auto route = read<MoeRoute>(c);
  const Routing routing(route, inputs);
  const Matrix ids = to_matrix(outputs["ids"]);
  if (auto mismatch = judge_choices(routing, c.path, ids))
    return {std::move(mismatch), moe_route_reference(c, inputs)};

  const Matrix weights = routing.weights(ids);
  Matrix steps(ids.rows(), ids.cols());
  for (Index i = 0; i < ids.size(); ++i)
    steps(i) = routing.exponents(i / ids.cols(), static_cast<Index>(ids(i)));
  steps = 2 + finite_part(steps).abs();
  Column of_sums = Column::Constant(route.tokens, std::sqrt(static_cast<double>(route.top_k)));
  if (route.scoring == MoeRoute::Scoring::softmax) of_sums += sum_scales(routing.scores);
  // How far a weight moves for a unit of error in each of the token's scores.
  Matrix per_score = Matrix::Constant(ids.rows(), ids.cols(), std::abs(route.scale));
  for (Index token = 0; token < route.tokens && route.renormalize; ++token) {
    double sum = 0;
    for (const double id : ids.row(token)) sum += routing.scores(token, static_cast<Index>(id));
    per_score.row(token) = (per_score.row(token) + std::sqrt(static_cast<double>(route.top_k)) *
                                                       weights.row(token).abs()) /
                           sum;
  }
  per_score *= least_error(route, c.path) / margins::wide_floor / margins::wide;
  std::vector<RowTerm> terms = {wide_term(
      [&](const Rows& rows) -> Matrix {
        return rows.of(weights).abs() * (rows.of(steps).colwise() + rows.of(of_sums)) +
               rows.of(per_score);
      },
      {})};
  if (c.path.rounds(Shortcut::eager_steps)) {
    const Format& format = format_of(c.path.storage);
    terms.push_back({"16-bit scores",
                     Term::Width::narrow,
                     [&](const Rows& rows) {
                       return at_least(format.smallest_normal() * std::abs(route.scale),
                                       rows.of(weights).abs());
                     },
                     rounding_floor(format.epsilon(), margins::shared_roundings),
                     {},
                     true});
  }
  Ruling ruling;
  ruling.expected.assign("weights", to_tensor(weights));
  ruling.expected.assign("ids", to_tensor(ids));
  ruling.expectations = {
      expect_rows(route.signature(c.path).output("weights"), ruling.expected["weights"], terms)};
  return ruling;
}

}  // namespace opdiff
