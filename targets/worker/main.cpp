#include <opdiff/targets/worker/worker.h>

#include <iostream>

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::invalid_argument("opdiff starts this program itself");
    opdiff::worker::serve(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "opdiff-worker: " << error.what() << '\n';
    return 2;
  }
}
