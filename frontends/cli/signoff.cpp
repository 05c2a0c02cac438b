#include "commands.h"

namespace opdiff::cli {

void add_signoff(Command& /*opdiff*/) {}

}  // namespace opdiff::cli
