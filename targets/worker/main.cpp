#include <opdiff/targets/plugin/load.h>
#include <opdiff/targets/worker/worker.h>

#include <iostream>

int main(int argc, char** argv) {
  try {
    if (argc == 3) {
      opdiff::worker::serve_module(argv[1], argv[2]);
    } else if (argc == 2) {
      opdiff::worker::serve_own([&](const std::string&) { return opdiff::plugin::load(argv[1]); });
    } else {
      throw std::invalid_argument("opdiff starts this program itself");
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "opdiff-worker: " << error.what() << '\n';
    return 2;
  }
}
