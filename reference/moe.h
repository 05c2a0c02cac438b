#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/moe.h>
#include <opdiff/reference/matrix.h>

namespace opdiff {

/// Some tokens' scores for every expert.
struct Routing {
  MoeRoute route;
  Matrix exponents;  ///< the argument of each score's exponential
  Matrix scores;
  Matrix keys;  ///< the scores with the bias

  Routing(const MoeRoute& settings, const Tensors& inputs, Index first_token, Index tokens);
  /// A score for each group, from some keys of one token.
  [[nodiscard]] std::vector<double> group_scores(const double* token_keys) const;
  /// The weights that go with any choice of experts.
  [[nodiscard]] Matrix weights(const Matrix& ids) const;
};

/// Visits `(first token, routing)` for a few tokens at a time, on all threads.
void for_each_routing(const MoeRoute& route, const Tensors& inputs,
                      const std::function<void(Index, const Routing&)>& visit);

/// The positions of the values, largest first; of equal ones, the earliest.
std::vector<Index> ranking(const std::vector<double>& values);

/// `rows`, `offsets` and `counts` in fp64, in the order of the tokens.
Tensors dispatch_places(const MoeDispatch& dispatch, const Tensor& ids);
/// The token that each row of y is a copy of; -1 for padding.
std::vector<Index> tokens_sent(const MoeDispatch& dispatch, const Tensor& rows);
/// y in fp64.
Tensor dispatched(const Tensor& x, const std::vector<Index>& tokens);

/// The rows of x in one slot of some tokens, and their weights times the scale; 0 where unrouted.
struct CombinedSlot {
  Matrix rows;
  Column weights;
};
std::vector<CombinedSlot> combined_slots(const MoeCombine& combine, const Tensors& inputs,
                                         Index first_token, Index tokens);

Matrix sum_of(const std::vector<CombinedSlot>& slots);

/// The best expert comes first.
Tensors moe_route_reference(const Case& c, const Tensors& inputs);
/// In the order of the tokens, and with zeros for padding.
Tensors moe_dispatch_reference(const Case& c, const Tensors& inputs);
Tensors moe_combine_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
