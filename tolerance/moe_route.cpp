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
  /// `row` is its place among the routing's tokens.
  Bounds(const Routing& routing, Index row, Index token, double reach, double least)
      : routing_(routing), route_(routing.route), row_(row), token_(token) {
    const Matrix exponents = finite_part(routing.exponents.row(row)).abs();
    const Matrix keys = routing.keys.row(row);
    // A score near 1 does not feel its exponent.
    const Matrix scores = routing.scores.row(row);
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
    const double own = routing_.keys(row_, worst);
    const double other = routing_.keys(row_, best_left[rival]);
    const bool is_close =
        other - own < 0x1p-7 * std::max(routing_.scores(row_, worst), std::abs(own));
    return Objection{
        is_close ? Kind::precision : Kind::unexplained,
        fmt::format("token {} picks expert {} (score {:.7g}) over expert {} ({:.7g}){}", token_,
                    worst, own, best_left[rival], other,
                    is_close ? ", as if scores were held in 16 bits" : "")};
  }

 private:
  const Routing& routing_;
  const MoeRoute& route_;
  Index row_;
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

/// Whether no other expert has a higher key than those picked, with no groups to heed.
bool is_plainly_right(const Routing& routing, Index row, const std::vector<Index>& ids) {
  if (routing.route.kept_groups() < routing.route.groups) return false;
  const auto keys = routing.keys.row(row);
  const double least = keys(std::ranges::min(ids, {}, [&](Index id) { return keys(id); }));
  return (keys > least).count() ==
         std::ranges::count_if(ids, [&](Index id) { return keys(id) > least; });
}

std::optional<Objection> judge_choice(const Routing& routing, Index row, Index token,
                                      const Path& path, const Matrix& all_ids) {
  const MoeRoute& route = routing.route;
  const std::vector<Index> ids(all_ids.row(token).begin(), all_ids.row(token).end());
  if (const auto [least, most] = std::ranges::minmax(ids); least < 0 || most >= route.experts) {
    return Objection{Kind::layout, fmt::format("token {} picks expert {}, of {}", token,
                                               least < 0 ? least : most, route.experts)};
  }
  if (std::set(ids.begin(), ids.end()).size() < ids.size())
    return Objection{Kind::layout, fmt::format("token {} picks one expert twice", token)};
  if (is_plainly_right(routing, row, ids)) return {};
  const double reach =
      path.rounds(Shortcut::eager_steps) ? format_of(path.storage).epsilon() : margins::fp32_choice;
  return Bounds(routing, row, token, reach, least_error(route, path)).objection(ids);
}

/// Of each token's objection, if it has one.
std::optional<Mismatch> mismatch_of(const std::vector<std::optional<Objection>>& objections,
                                    Index top_k) {
  std::optional<Mismatch> mismatch;
  for (Index token = 0; token < std::ssize(objections); ++token) {
    const std::optional<Objection>& objection = objections[token];
    if (!objection) continue;
    // Among many wrong choices, some are close by chance.
    if (!mismatch) mismatch = {objection->kind, objection->message, "ids"};
    if (mismatch->kind == Kind::precision && objection->kind != Kind::precision)
      mismatch = {objection->kind, objection->message, "ids", mismatch->elements};
    for (Index j = 0; j < top_k; ++j) mismatch->elements.push_back((token * top_k) + j);
  }
  return mismatch;
}

}  // namespace

Ruling rule_on_route(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const auto route = read<MoeRoute>(c);
  const Matrix ids = to_matrix(outputs["ids"]);
  const double root = std::sqrt(static_cast<double>(route.top_k));
  std::vector<std::optional<Objection>> objections(route.tokens);
  Matrix weights(ids.rows(), ids.cols());
  Matrix steps(ids.rows(), ids.cols());
  Column of_sums = Column::Constant(route.tokens, root);
  // How far a weight moves for a unit of error in each of the token's scores.
  Matrix per_score = Matrix::Constant(ids.rows(), ids.cols(), std::abs(route.scale));
  for_each_routing(route, inputs, [&](Index first, const Routing& routing) {
    const Index count = routing.scores.rows();
    bool objected = false;
    for (Index row = 0; row < count; ++row) {
      objections[first + row] = judge_choice(routing, row, first + row, c.path, ids);
      objected |= objections[first + row].has_value();
    }
    if (objected) return;
    weights.middleRows(first, count) = routing.weights(ids.middleRows(first, count));
    if (route.scoring == MoeRoute::Scoring::softmax)
      of_sums.segment(first, count) += sum_scales(routing.scores);
    for (Index row = 0, token = first; row < count; ++row, ++token) {
      double sum = 0;
      for (Index j = 0; j < route.top_k; ++j) {
        steps(token, j) = routing.exponents(row, static_cast<Index>(ids(token, j)));
        sum += routing.scores(row, static_cast<Index>(ids(token, j)));
      }
      if (route.renormalize)
        per_score.row(token) = (per_score.row(token) + root * weights.row(token).abs()) / sum;
    }
  });
  if (auto mismatch = mismatch_of(objections, route.top_k))
    return {std::move(mismatch), moe_route_reference(c, inputs)};

  steps = 2 + finite_part(steps).abs();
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
