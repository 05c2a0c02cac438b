#include <opdiff/targets/plugin/load.h>

#include <opdiff/identity/identity.h>
#include <opdiff/plugin.h>
#include <opdiff/targets/plugin/fence.h>
#include <opdiff/targets/timer.h>

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <deque>
#include <span>

namespace opdiff::plugin {
namespace {

double number_of(const Call& call, const Argument& argument) {
  const bool numeric = std::holds_alternative<Index>(argument.value) ||
                       std::holds_alternative<double>(argument.value);
  return numeric ? call.number(argument.name) : static_cast<double>(call.has(argument.name));
}

Outcome call_in_c(const opdiff_kernel& kernel, const Call& call, const Tensors& inputs,
                  const Tensors& outputs) {
  // Deques, so that what the lists point at stays where it is.
  std::deque<std::string> texts;
  std::deque<opdiff_tensor> tensors;
  std::deque<opdiff_argument> arguments;
  const auto text = [&](std::string_view view) { return texts.emplace_back(view).c_str(); };
  const auto list = [&](const Tensors& side) {
    std::vector<const opdiff_tensor*> pointers;
    for (const auto& [name, tensor] : side) {
      tensors.push_back({name.c_str(), text(name_of(tensor.dtype)), tensor.data,
                         std::ssize(tensor.shape), tensor.shape.data(), tensor.strides.data()});
      pointers.push_back(&tensors.back());
    }
    return pointers;
  };
  const std::vector<const opdiff_tensor*> in = list(inputs);
  const std::vector<const opdiff_tensor*> out = list(outputs);
  std::vector<const opdiff_argument*> named;
  for (const Argument& argument : call.all) {
    arguments.push_back(
        {argument.name.c_str(), text(to_text(argument.value)), number_of(call, argument)});
    named.push_back(&arguments.back());
  }

  std::array<char, 1024> message{};
  const opdiff_call plain{call.c.op.c_str(),
                          text(call.c.path.name),
                          text(to_text(call.c)),
                          std::ssize(in),
                          in.data(),
                          std::ssize(out),
                          out.data(),
                          std::ssize(named),
                          named.data(),
                          message.data(),
                          message.size() - 1};
  const int status = [&] {
    const Timed timed;
    return kernel.run(&plain);
  }();
  const std::string said = message.data();
  if (status == OPDIFF_OK) return {};
  if (status == OPDIFF_UNSUPPORTED) return Unsupported{said.empty() ? "the kernel declined" : said};
  throw KernelFault({Kind::crash, fmt::format("returns the error {}{}{}", status,
                                              said.empty() ? "" : ": ", said)},
                    KernelFault::Process::spoilt);
}

}  // namespace

std::vector<OwnKernel> load(const std::filesystem::path& file) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const std::string_view cause = dlerror();
    const bool is_other = cause.ends_with("invalid ELF header") || cause.ends_with("too short");
    throw UsageError(
        fmt::format("{}{}", cause,
                    is_other ? "; a plugin is a shared library, as cc -shared -fPIC makes" : ""));
  }
  const auto entry = reinterpret_cast<decltype(&opdiff_plugin)>(dlsym(handle, "opdiff_plugin"));
  if (entry == nullptr) {
    throw UsageError(
        "it does not export opdiff_plugin; define that with OPDIFF_PLUGIN from <opdiff/plugin.h>");
  }
  const opdiff_kernels* all = entry();
  if (all != nullptr && all->version != OPDIFF_PLUGIN_VERSION) {
    throw UsageError(fmt::format("it has version {} of the plugin interface; this opdiff has {}",
                                 all->version, OPDIFF_PLUGIN_VERSION));
  }
  if (all == nullptr || all->count < 1 || all->kernels == nullptr)
    throw UsageError("opdiff_plugin lists no kernel");

  std::vector<OwnKernel> kernels;
  for (const opdiff_kernel& kernel : std::span(all->kernels, all->count)) {
    if (kernel.statement == nullptr || kernel.run == nullptr)
      throw UsageError("each kernel needs a statement and a function");
    kernels.push_back({parse_statement(kernel.statement), [kernel](const Call& call) {
                         return between_guard_pages(
                             call, std::bind_front(call_in_c, kernel, std::cref(call)));
                       }});
    kernels.back().inspect = [file] { return snapshot_of_process(file); };
    kernels.back().timer = [kernel](const Call& call) {
      return host_timer(call.inputs, call.outputs, std::bind_front(call_in_c, kernel, call));
    };
  }
  return kernels;
}

}  // namespace opdiff::plugin
