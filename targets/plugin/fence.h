#pragma once

#include <opdiff/targets/own/call.h>
#include <opdiff/targets/own/mirror.h>

namespace opdiff::plugin {

/// Makes the call on copies of the tensors that end at a page which cannot be touched, as near as
/// their alignment allows; on every other call they start at one. Touching it ends the worker,
/// which first tells opdiff where that was.
Outcome between_guard_pages(const Call& call, const DeviceCall& function);

}  // namespace opdiff::plugin
