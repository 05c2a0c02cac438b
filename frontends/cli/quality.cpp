#include "commands.h"

namespace opdiff::cli {

void add_quality(Command& /*opdiff*/) {}

}  // namespace opdiff::cli
