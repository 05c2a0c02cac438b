// The `cpu` kernels behind the C interface, each on its last path and with every option.
#include <opdiff/core/view.h>
#include <opdiff/plugin.h>
#include <opdiff/targets/cpu/kernels.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <span>

namespace {

using namespace opdiff;

Tensors tensors_of(const opdiff_tensor* const* list, std::int64_t count) {
  Tensors tensors;
  for (const opdiff_tensor* one : std::span(list, count)) {
    tensors.assign(one->name, tensor_at(find_dtype(one->dtype), one->data,
                                        {one->shape, one->shape + one->rank},
                                        {one->strides, one->strides + one->rank}));
  }
  return tensors;
}

int run(const opdiff_call* call) {
  static const std::vector<Kernel> kernels = cpu::kernels();
  const Kernel& kernel = *std::ranges::find(kernels, call->op, &Kernel::op);
  kernel.run(parse_case(call->text), tensors_of(call->inputs, call->input_count),
             tensors_of(call->outputs, call->output_count));
  return OPDIFF_OK;
}

}  // namespace

const opdiff_kernels* opdiff_plugin() {
  static std::deque<std::string> statements;
  static std::vector<opdiff_kernel> kernels;
  static opdiff_kernels all;
  for (const Kernel& kernel : cpu::kernels()) {
    Sweep sweep = kernel.claims(find_path(kernel.paths.back()));
    std::erase_if(sweep, [](const Range& range) { return range.values.empty(); });
    statements.push_back(fmt::format("{} path={} max_shapes=24 {}", kernel.op, kernel.paths.back(),
                                     fmt::join(words_of(sweep), " ")));
    kernels.push_back({statements.back().c_str(), run});
  }
  all = {OPDIFF_PLUGIN_VERSION, std::ssize(kernels), kernels.data()};
  return &all;
}
