#include <opdiff/targets/variants/eager.h>

#include <opdiff/targets/variants/flash.h>
#include <opdiff/targets/variants/rotary.h>

#include <algorithm>

namespace opdiff::variants {

void compute_eagerly(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  static const std::vector<Kernel> plain = cpu::kernels();
  const DType steps = c.path.result;
  if (c.op == Attention::name) {
    const auto attention = read<Attention>(c);
    if (!attention.varlen && !attention.page_size && !attention.alibi &&
        attention.scaling == Scaling::none) {
      flash({attention, c.path, cpu::plain_machine(c.path), inputs, outputs},
            {.tile = largest_size, .of_scores = steps});
      return;
    }
  } else if (c.op == Rope::name) {
    if (const auto rope = read<Rope>(c); !rope.table && rope.scaling == Rope::Scaling::none) {
      const auto turn = [&](float position, Index pair) {
        return std::pair(std::cos(position * frequency_of(rope, pair)),
                         std::sin(position * frequency_of(rope, pair)));
      };
      rotary({rope, c.path, {}, inputs, outputs}, turn, steps);
      return;
    }
  }
  std::ranges::find(plain, c.op, &Kernel::op)->run(c, inputs, outputs);
}

}  // namespace opdiff::variants
