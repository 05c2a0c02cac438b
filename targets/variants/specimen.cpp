#include <opdiff/targets/variants/specimen.h>

#include <opdiff/core/lists.h>

namespace opdiff::variants {

Kernel stated(Kernel kernel, std::string_view statement) {
  const Statement own = parse_statement(statement);
  const bool has_products = !cpu::basic_sweep(kernel.op, all_paths()[0]).empty();
  if (!has_products) kernel.paths = {"fp32", "bf16", "fp16"};
  if (!own.paths.empty()) kernel.paths = own.paths;
  kernel.deterministic = false;
  kernel.reentrant = find_named(own.sweep, "stateful") == nullptr;
  kernel.claims = [own, has_products, op = kernel.op](const Path& path) {
    // Of the operators with many options, the further ones are swept only if they are stated.
    Sweep sweep = cpu::full_sweep(op, path);
    const Sweep basic = cpu::basic_sweep(op, path);
    for (Range& range : sweep) {
      const Range* usual = find_named(basic, range.name);
      if (has_products)
        range.values = usual != nullptr ? usual->values : std::vector<std::string>();
      if (const Range* given = find_named(own.sweep, range.name)) range.values = given->values;
    }
    std::erase_if(sweep, [&](const Range& range) {
      return has_products && range.values.empty() && find_named(basic, range.name) == nullptr;
    });
    return sweep;
  };
  return kernel;
}

void rewrite(const Tensor& output, const Change& change) {
  std::vector<double> values = read_values(output);
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = change(i, values[i]);
  write_values(values.data(), output);
}

void edit(Tensors& inputs, const std::string& name, const Change& change) {
  const Tensor* given = inputs.find(name);
  if (given == nullptr) return;
  inputs.assign(name, converted(*given, is_integer(given->dtype) ? given->dtype : DType::fp32));
  rewrite(inputs[name], change);
}

float in(DType dtype, double value, Rounding rounding) {
  return static_cast<float>(round_value({dtype, rounding}, value));
}

}  // namespace opdiff::variants
