#include <opdiff/core/values.h>
#include <opdiff/targets/faulty/faults.h>

#include <algorithm>

namespace opdiff::faulty {
namespace {

using Call = cpu::Call<Rope>;

/// Runs the kernel on positions changed by `change`, kept within the tables.
void with_positions(Call call, const std::function<double(double)>& change) {
  std::vector<double> positions = read_values(call.inputs["positions"]);
  for (double& position : positions) {
    position = std::min(change(position), static_cast<double>(call.op.max_position));
  }
  call.inputs.assign("positions", make_tensor(DType::int64, {call.op.tokens}, positions));
  cpu::compute(call);
}

void other_pairing(Call call) {
  call.op.pairing = other(call.op.pairing);
  cpu::compute(call);
}

void backwards(Call call) {
  if (!call.op.table) {
    with_positions(std::move(call), std::negate<>());
    return;
  }
  const Tensor sin = call.inputs["sin"];
  std::vector<double> values = read_values(sin);
  std::ranges::transform(values, values.begin(), std::negate<>());
  call.inputs.assign("sin", make_tensor(sin.dtype, sin.shape, values));
  cpu::compute(call);
}

void next_position(Call call) {
  with_positions(std::move(call), [](double position) { return position + 1; });
}

void bf16_positions(Call call) {
  with_positions(std::move(call),
                 [](double position) { return round_value({DType::bf16}, position); });
}

}  // namespace

std::vector<Fault> rope_faults() {
  return {
      fault<Rope>("other-pairing", "pairs half for interleaved, and the reverse", other_pairing),
      fault<Rope>("backwards", "turns by the negative angle", backwards),
      fault<Rope>("next-position", "counts positions from 1", next_position),
      fault<Rope>("bf16-positions", "holds positions in bf16", bf16_positions)};
}

}  // namespace opdiff::faulty
