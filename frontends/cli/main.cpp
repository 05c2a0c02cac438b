#include "commands.h"

#include <opdiff/core/child.h>
#include <opdiff/core/float_mode.h>

#include <malloc.h>

#include <iostream>

int main(int argc, char** argv) {
  const opdiff::FloatMode mode;
  using namespace opdiff::cli;
  // A target's OpenMP threads would spin on the cores that judge its results.
  opdiff::set_for_opdiff_alone("OMP_WAIT_POLICY", "passive");
  // A suite frees and takes the same few megabytes for each case; fresh pages cost a fifth of its
  // time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  try {
    return Command::main(argc, argv, [](Command& opdiff) {
      for (const auto add : {add_run, add_list, add_selftest, add_signoff, add_identity, add_gate,
                             add_bench, add_trace, add_quality})
        add(opdiff);
    });
  } catch (const std::exception& error) {
    show_progress("");
    const bool is_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    std::cerr << "opdiff: " << (is_memory ? "out of memory" : error.what()) << '\n';
    return static_cast<int>(opdiff::Verdict::unjudged);
  }
}
