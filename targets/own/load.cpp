#include <opdiff/targets/own/load.h>

#include <opdiff/targets/module.h>
#include <opdiff/targets/worker/worker.h>

#include <fmt/format.h>

#include <cstdlib>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

/// The folder is the build's own copy of the package, for a Python that has none installed. The
/// current folder is taken off the path, so that no file there can stand in for a module.
worker::Command python_worker(const std::string& python, const std::string& target) {
  return {{python, "-u", "-c",
           "import sys\n"
           "sys.path[:] = [p for p in sys.path if p] + [sys.argv[1]]\n"
           "try: from opdiff._worker import main\n"
           "except ImportError as e: sys.exit(f'{sys.executable} cannot import opdiff ({e}); "
           "install it there with pip, or set OPDIFF_PYTHON')\n"
           "main(*sys.argv[2:])",
           own_folder() / "python", target}};
}

}  // namespace

bool names_a_file(std::string_view target) {
  return target.find_first_of("./") != std::string_view::npos;
}

std::vector<OwnKernel> load_file(const std::string& target) {
  const std::size_t colon = target.rfind(".py:");
  const bool is_python = colon != std::string::npos;
  const fs::path file = is_python ? target.substr(0, colon + 3) : target;
  if (target.ends_with(".py") || target.ends_with(".py:"))
    throw UsageError(fmt::format("name a function of '{}', as in FILE.py:FUNCTION", file.string()));
  if (!fs::is_regular_file(file))
    throw UsageError(fmt::format("there is no file '{}'", file.string()));

  const char* python = std::getenv("OPDIFF_PYTHON");
  const worker::Command command =
      is_python ? python_worker(python != nullptr ? python : "python3", target)
                : worker::Command{{own_folder() / "opdiff-worker", fs::absolute(file)}};
  try {
    return worker::own_kernels(command);
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("{} could not start: {}", target, error.what()));
  }
}

OwnKernel isolated(OwnKernel kernel, const std::string& python, const std::string& payload,
                   const std::function<void()>& on_wait) {
  worker::Command command = python_worker(python, "");
  command.payload = payload;
  command.on_wait = on_wait;
  try {
    const OwnKernel remote = worker::own_kernels(command).at(0);
    kernel.prepare = remote.prepare;
    kernel.inspect = remote.inspect;
    kernel.timer = remote.timer;
  } catch (const std::runtime_error& error) {
    throw UsageError(fmt::format("the worker could not start: {}", error.what()));
  }
  return kernel;
}

}  // namespace opdiff
