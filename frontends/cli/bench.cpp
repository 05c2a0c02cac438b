#include "commands.h"

namespace opdiff::cli {

void add_bench(Command& /*opdiff*/) {}

}  // namespace opdiff::cli
