#include <opdiff/check/operators.h>

#include <opdiff/fixtures/attention.h>
#include <opdiff/fixtures/gemm.h>
#include <opdiff/fixtures/rope.h>
#include <opdiff/reference/attention.h>
#include <opdiff/reference/gemm.h>
#include <opdiff/reference/rope.h>
#include <opdiff/tolerance/attention.h>
#include <opdiff/tolerance/gemm.h>
#include <opdiff/tolerance/rope.h>

namespace opdiff {

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> operators = {
      {define<Rope>(), rope_fixtures(), rope_reference, rope_expectations},
      {define<Gemm>(), gemm_fixtures(), gemm_reference, gemm_expectations},
      {define<Attention>(), attention_fixtures(), attention_reference, attention_expectations},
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
