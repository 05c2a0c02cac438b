#pragma once

#include <opdiff/targets/variants/specimen.h>

namespace opdiff::variants {

/// Rotary embedding with computed angles. `turn` gives a pair's cosine and sine, and products are
/// rounded to `of_products`.
void rotary(const cpu::Call<Rope>& call,
            const std::function<std::pair<float, float>(float position, Index pair)>& turn,
            DType of_products = DType::fp32);

/// In fp32, as transformers computes it.
float frequency_of(const Rope& rope, Index pair);

}  // namespace opdiff::variants
