#include <opdiff/check/operators.h>

#include <opdiff/fixtures/attention.h>
#include <opdiff/fixtures/gemm.h>
#include <opdiff/fixtures/moe.h>
#include <opdiff/fixtures/quantize.h>
#include <opdiff/fixtures/rope.h>
#include <opdiff/fixtures/rowwise.h>
#include <opdiff/reference/attention.h>
#include <opdiff/reference/gemm.h>
#include <opdiff/reference/moe.h>
#include <opdiff/reference/quantize.h>
#include <opdiff/reference/rope.h>
#include <opdiff/reference/rowwise.h>
#include <opdiff/reference/scale_layout.h>
#include <opdiff/tolerance/attention.h>
#include <opdiff/tolerance/gemm.h>
#include <opdiff/tolerance/moe.h>
#include <opdiff/tolerance/quantize.h>
#include <opdiff/tolerance/rope.h>
#include <opdiff/tolerance/rowwise.h>
#include <opdiff/tolerance/scale_layout.h>

namespace opdiff {

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> operators = {
      {define<Rope>(), rope_fixtures(), rope_reference, rope_expectations},
      {define<Gemm>(), gemm_fixtures(), gemm_reference, gemm_expectations, nullptr,
       accumulator_bits, gemm_screen},
      {define<Attention>(), attention_fixtures(), attention_reference, attention_expectations,
       nullptr, nullptr, attention_screen},
      {define<Softmax>(), softmax_fixtures(), softmax_reference, softmax_expectations},
      {define<RmsNorm>(), rmsnorm_fixtures(), rmsnorm_reference, rmsnorm_expectations},
      {define<LayerNorm>(), layernorm_fixtures(), layernorm_reference, layernorm_expectations,
       nullptr, nullptr, layernorm_screen},
      {define<Glu>(), glu_fixtures(), glu_reference, glu_expectations},
      {define<Quantize>(), quantize_fixtures(), quantize_reference, nullptr, rule_on_quantize},
      {define<ScaleLayout>(), scale_layout_fixtures(), scale_layout_reference, nullptr,
       rule_on_scale_layout},
      {define<MoeRoute>(), moe_route_fixtures(), moe_route_reference, nullptr, rule_on_route},
      {define<MoeDispatch>(), moe_dispatch_fixtures(), moe_dispatch_reference, nullptr,
       rule_on_dispatch},
      {define<MoeCombine>(), moe_combine_fixtures(), moe_combine_reference,
       moe_combine_expectations},
  };
  return operators;
}

const Operator& find_operator(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Operator& op : all_operators()) names.emplace_back(op.definition.name);
  return all_operators()[choose("operator", name, names)];
}

Case read_case(std::string_view text) {
  return read_case(text, find_operator(parse_case(text).op));
}

Case read_case(std::string_view text, const Operator& op) {
  Case c = parse_case(text);
  c.settings = op.definition.validate(c.settings, c.path);
  op.fixtures.validate(c);
  return c;
}

}  // namespace opdiff
