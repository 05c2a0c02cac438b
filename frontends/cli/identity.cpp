#include "commands.h"

namespace opdiff::cli {

void add_identity(Command& /*opdiff*/) {}

}  // namespace opdiff::cli
