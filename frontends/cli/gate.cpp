#include "commands.h"

namespace opdiff::cli {

void add_gate(Command& /*opdiff*/) {}

}  // namespace opdiff::cli
