#include <opdiff/reference/moe.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/arrays.h>
#include <opdiff/reference/rowwise.h>

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace opdiff {

Routing::Routing(const MoeRoute& settings, const Tensors& inputs, Index first_token, Index tokens)
    : route(settings), exponents(rows_of(inputs["logits"], first_token, tokens)) {
  if (route.scoring == MoeRoute::Scoring::softmax) {
    const SoftmaxSteps steps(exponents);
    exponents = steps.shifted();
    scores = steps.result(false);
  } else {
    scores = (exponents == exponents).select(sigmoid(exponents), exponents);
  }
  keys = scores;
  if (route.bias) keys.rowwise() += to_matrix(inputs["bias"]).row(0);
  if (keys.isNaN().any()) throw UsageError("moe_route has no right choice where a score is NaN");
}

std::vector<double> Routing::group_scores(const double* token_keys) const {
  const Index size = route.experts / route.groups;
  std::vector<double> all;
  for (const double* group = token_keys; group < token_keys + route.experts; group += size) {
    std::vector<double> own(group, group + size);
    std::ranges::nth_element(own, own.begin() + std::min<Index>(1, size - 1), std::greater<>());
    all.push_back(own[0] + (route.group_score == MoeRoute::GroupScore::top2 ? own[1] : 0));
  }
  return all;
}

Matrix Routing::weights(const Matrix& ids) const {
  Matrix chosen(ids.rows(), ids.cols());
  for (Index i = 0; i < ids.size(); ++i)
    chosen(i) = scores(i / ids.cols(), static_cast<Index>(ids(i)));
  if (route.renormalize) chosen.colwise() /= Column(chosen.rowwise().sum());
  return chosen * route.scale;
}

void for_each_routing(const MoeRoute& route, const Tensors& inputs,
                      const std::function<void(Index, const Routing&)>& visit) {
  parallel_ranges(route.tokens, ceil_div(8192, route.experts), [&](Index first, Index count) {
    visit(first, Routing(route, inputs, first, count));
  });
}

std::vector<Index> ranking(const std::vector<double>& values) {
  std::vector<Index> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Index i) { return std::pair(-values[i], i); });
  return order;
}

Tensors moe_route_reference(const Case& c, const Tensors& inputs) {
  const auto route = read<MoeRoute>(c);
  const Index size = route.experts / route.groups;
  Matrix ids(route.tokens, route.top_k);
  Matrix weights(route.tokens, route.top_k);
  for_each_routing(route, inputs, [&](Index first, const Routing& routing) {
    const Index count = routing.keys.rows();
    for (Index row = 0; row < count; ++row) {
      std::vector<double> keys(routing.keys.row(row).begin(), routing.keys.row(row).end());
      const std::vector<Index> groups = ranking(routing.group_scores(keys.data()));
      for (Index i = route.kept_groups(); i < route.groups; ++i)
        std::fill_n(&keys[groups[i] * size], size, -std::numeric_limits<double>::infinity());
      std::copy_n(ranking(keys).begin(), route.top_k, ids.row(first + row).begin());
    }
    weights.middleRows(first, count) = routing.weights(ids.middleRows(first, count));
  });
  Tensors results;
  results.assign("weights", to_tensor(weights));
  results.assign("ids", to_tensor(ids));
  return results;
}

Tensors dispatch_places(const MoeDispatch& dispatch, const Tensor& ids) {
  const auto [offsets, counts] = dispatch.ranges(ids);
  Matrix rows = to_matrix(ids);
  std::vector<Index> next = offsets;
  for (Index i = 0; i < rows.size(); ++i) {
    if (rows(i) >= 0) rows(i) = static_cast<double>(next[static_cast<Index>(rows(i))]++);
  }
  Tensors results;
  results.assign("rows", to_tensor(rows));
  results.assign("offsets", make_tensor(DType::fp64, {dispatch.experts + 1},
                                        {offsets.begin(), offsets.end()}));
  results.assign("counts",
                 make_tensor(DType::fp64, {dispatch.experts}, {counts.begin(), counts.end()}));
  return results;
}

std::vector<Index> tokens_sent(const MoeDispatch& dispatch, const Tensor& rows) {
  const std::vector<double> places = read_values(rows);
  std::vector<Index> tokens(dispatch.slots(), -1);
  for (Index i = 0; i < std::ssize(places); ++i) {
    if (places[i] >= 0) tokens[static_cast<Index>(places[i])] = i / dispatch.top_k;
  }
  return tokens;
}

Tensor dispatched(const Tensor& x, const std::vector<Index>& tokens) {
  Tensor y = Tensor::empty(DType::fp64, {std::ssize(tokens), x.shape[1]});
  clear(y);
  for (Index row = 0; row < y.shape[0]; ++row) {
    if (tokens[row] >= 0) read_values(x[tokens[row]], y[row].as<double>());
  }
  return y;
}

Tensors moe_dispatch_reference(const Case& c, const Tensors& inputs) {
  const auto dispatch = read<MoeDispatch>(c);
  const Tensors places = dispatch_places(dispatch, inputs["ids"]);
  Tensors results;
  results.assign("y", dispatched(inputs["x"], tokens_sent(dispatch, places["rows"])));
  for (const auto& [name, tensor] : places) results.assign(name, tensor);
  return results;
}

std::vector<CombinedSlot> combined_slots(const MoeCombine& combine, const Tensors& inputs,
                                         Index first_token, Index tokens) {
  const Matrix rows = rows_of(inputs["rows"], first_token, tokens);
  const Matrix weights = rows_of(inputs["weights"], first_token, tokens);
  const Tensor& x = inputs["x"];
  std::vector<CombinedSlot> slots(combine.top_k);
  for (CombinedSlot& slot : slots) slot = {Matrix(tokens, combine.n), Column::Zero(tokens)};
  for (Index token = 0; token < tokens; ++token) {
    for (Index j = 0; j < combine.top_k; ++j) {
      const auto row = static_cast<Index>(rows(token, j));
      if (row < -1 || row >= combine.slots)
        throw UsageError(fmt::format("x has {} rows, and rows names row {}", combine.slots, row));
      if (row < 0) {
        slots[j].rows.row(token).setZero();
        continue;
      }
      read_values(x[row], slots[j].rows.row(token).data());
      slots[j].weights[token] = weights(token, j) * combine.scale;
    }
  }
  return slots;
}

Matrix sum_of(const std::vector<CombinedSlot>& slots) {
  Matrix sum = Matrix::Zero(slots[0].rows.rows(), slots[0].rows.cols());
  for (const auto& [rows, weights] : slots) set(sum, sum + rows.colwise() * weights);
  return sum;
}

Tensors moe_combine_reference(const Case& c, const Tensors& inputs) {
  const auto combine = read<MoeCombine>(c);
  Tensors results;
  results.assign("y", in_pieces({combine.tokens, combine.n}, [&](Index first, Index tokens) {
                   return sum_of(combined_slots(combine, inputs, first, tokens));
                 }));
  return results;
}

}  // namespace opdiff
