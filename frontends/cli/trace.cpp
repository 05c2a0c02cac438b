#include "commands.h"

namespace opdiff::cli {

void add_trace(Command& /*opdiff*/) {}

}  // namespace opdiff::cli
