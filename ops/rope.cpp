#include <opdiff/ops/rope.h>

#include <opdiff/core/portable.h>
#include <opdiff/core/values.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff {

std::string_view name_of(Pairing pairing) {
  return pairing == Pairing::half ? "half" : "interleaved";
}

Pairing other(Pairing pairing) {
  return pairing == Pairing::half ? Pairing::interleaved : Pairing::half;
}

std::vector<Rope::Operand> Rope::operands() const {
  std::vector<Operand> result = {{"x", "y", heads}};
  if (kv_heads) result.push_back({"k", "k_out", *kv_heads});
  return result;
}

double Rope::slowdown(Index pair, double frequency) const {
  if (scaling == Scaling::none) return 1;
  const double span = static_cast<double>(original_max_position) / (2 * std::numbers::pi);
  double slowed = 1;  // the share of the pair that is interpolated
  if (scaling == Scaling::llama3) {
    slowed = (high_freq_factor - span * frequency) / (high_freq_factor - low_freq_factor);
  } else if (scaling == Scaling::yarn) {
    const auto count = static_cast<double>(pairs());
    const auto pair_with = [&](double turns) {
      return count * logarithm(span / turns) / logarithm(base);
    };
    const double low =
        std::max(truncate ? std::floor(pair_with(beta_fast)) : pair_with(beta_fast), 0.0);
    const double high = std::min(truncate ? std::ceil(pair_with(beta_slow)) : pair_with(beta_slow),
                                 (2 * count) - 1);
    slowed = (static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low);
  }
  slowed = std::clamp(slowed, 0.0, 1.0);
  return (slowed / factor) + (1 - slowed);
}

double Rope::amplitude() const {
  if (scaling != Scaling::yarn) return 1;
  return attention_factor.value_or(factor == 1 ? 1 : (0.1 * logarithm(factor)) + 1);
}

std::vector<Field> Rope::fields() {
  return {
      size_field("tokens", tokens),
      size_field("heads", heads),
      size_field("dim", dim),
      choice_field("pairing", pairing, {name_of(Pairing::interleaved), name_of(Pairing::half)},
                   "pair i is (2i, 2i+1), or (i, i + rotary_dim/2)", Field::Role::required_option),
      shown_by_inputs(field("base", base, "pair i turns by position * base^(-2i/rotary_dim)"),
                      "table"),
      shown_by_inputs(
          field("rotary_dim", rotary_dim, "channels rotated, if not all; the rest are copied"),
          "table"),
      for_any_kernel(field("max_position", max_position, 1, "no position is larger")),
      shown_by_inputs(choice_field("scaling", scaling, {"none", "linear", "yarn", "llama3"},
                                   "stretches the context"),
                      "table"),
      shown_by_inputs(
          field("factor", factor, "by which the slow pairs are slowed, or all for linear"),
          "table"),
      shown_by_inputs(field("original_max_position", original_max_position, 1,
                            "the context before it was stretched"),
                      "table"),
      shown_by_inputs(
          field("beta_fast", beta_fast, "yarn keeps pairs that turn more often than this in it"),
          "table"),
      shown_by_inputs(field("beta_slow", beta_slow, "and slows those that turn less often in full"),
                      "table"),
      shown_by_inputs(field("truncate", truncate, "yarn's ramp starts and ends at whole pairs"),
                      "table"),
      shown_by_inputs(field("attention_factor", attention_factor,
                            "yarn's amplitude, if not 0.1 ln(factor) + 1"),
                      "table"),
      shown_by_inputs(
          field("low_freq_factor", low_freq_factor, "llama3's counterpart of beta_slow"), "table"),
      shown_by_inputs(field("high_freq_factor", high_freq_factor, "and of beta_fast"), "table"),
      shown_by_inputs(
          adding({"cos", "sin"},
                 field("table", table, "adds cos and sin [max_position + 1, rotary_dim/2]"))),
      shown_by_inputs(
          field("table_dtype", table_dtype, "of the tables, if not that of x (bf16 for fp8)")),
      shown_by_inputs(
          adding({"k"}, field("kv_heads", kv_heads, "adds k[tokens, kv_heads, dim] -> k_out"))),
      field("inplace", inplace, "the results overwrite x and k"),
      shown_by_inputs(field("pad", pad, 0, "unused elements between heads and between tokens")),
  };
}

void Rope::validate(const Path& /*path*/) const {
  constexpr Index exact_in_fp32 = Index{1} << 24;
  const Index width = rotary_dim.value_or(dim);
  if (width % 2 != 0) {
    throw UsageError(fmt::format("rope rotates pairs, so {} must be even, not {}",
                                 rotary_dim ? "rotary_dim" : "dim", width));
  }
  if (width > dim) {
    throw UsageError(fmt::format("rope needs rotary_dim from 2 to dim={}, not {}", dim, width));
  }
  if (base <= 1) throw UsageError(fmt::format("rope needs a base above 1, not {}", base));
  if (max_position > exact_in_fp32) {
    throw UsageError(
        fmt::format("rope needs max_position from 1 to {}, not {}", exact_in_fp32, max_position));
  }
  if (factor < 1) throw UsageError(fmt::format("rope needs a factor of 1 or more, not {}", factor));
  if (beta_slow <= 0 || beta_fast < beta_slow)
    throw UsageError("rope needs 0 < beta_slow <= beta_fast");
  if (high_freq_factor <= low_freq_factor)
    throw UsageError("rope needs low_freq_factor < high_freq_factor");
  if (attention_factor.value_or(1) <= 0) throw UsageError("rope needs an attention_factor above 0");
  if (table_dtype && !table) {
    throw UsageError(
        fmt::format("rope needs table=true for table_dtype={}", name_of(*table_dtype)));
  }
}

Signature Rope::signature(const Path& path) const {
  Signature result;
  for (const Operand& operand : operands()) {
    TensorSpec spec{operand.input, path.storage, {tokens, operand.heads, dim}};
    spec.axes = {"token", "head", "channel"};
    spec.sizes = {"tokens", operand.input == "x" ? "heads" : "kv_heads", "dim"};
    spec.padding = pad;
    result.inputs.push_back(spec);
    spec.name = operand.output;
    if (inplace) {
      spec.overwrites = operand.input;
    } else {
      spec.padding = 2 * pad;  // strides that differ cannot be mixed up unseen
    }
    result.outputs.push_back(spec);
  }
  result.inputs.insert(result.inputs.begin() + 1,
                       {"positions", DType::int64, {tokens}, {"token"}, {"tokens"}});
  if (table) {
    for (const char* function : {"cos", "sin"}) {
      result.inputs.push_back({function,
                               table_dtype.value_or(path.result),
                               {max_position + 1, pairs()},
                               {"position", "pair"},
                               {"positions", "pairs"}});
      result.inputs.back().is_auxiliary = true;
    }
  }
  return result;
}

void Rope::infer(const Tensors& inputs, std::size_t /*results*/) {
  if (const Tensor* k = inputs.find("k"); k != nullptr && k->rank() == 3) kv_heads = k->shape[1];
  if (const Tensor* cos = inputs.find("cos"); cos != nullptr && cos->rank() == 2) {
    table = true;
    table_dtype = cos->dtype;
    max_position = cos->shape[0] - 1;
  } else if (is_integer(inputs["positions"].dtype)) {
    for (const double position : read_values(inputs["positions"]))
      max_position = std::max(max_position, static_cast<Index>(position));
  }
}

void Rope::count(const Tensors& inputs, Work& work) const {
  work.operations = 6 * static_cast<double>(tokens * (heads + kv_heads.value_or(0)) * pairs());
  if (!table) return;
  const Index unused_rows = std::max<Index>(max_position + 1 - tokens, 0);
  work.bytes -= 2 * static_cast<double>(unused_rows * inputs["cos"][0].bytes());
}

}  // namespace opdiff
