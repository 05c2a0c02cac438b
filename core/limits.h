// The limits that several readers share. Each function throws `UsageError` with the cause.
// docs/limits.md lists them all.
#pragma once

#include <opdiff/core/tensor.h>

#include <functional>

namespace opdiff {

/// Refuses a task that needs more than the machine, the control group or `ulimit` allows. `task`
/// gives the message's start, such as "reading it".
void require_memory(double bytes, const std::function<std::string()>& task);

/// After this, a count of the shape's elements or bytes cannot overflow.
void require_shape(std::string_view name, const Shape& shape);

/// Whether a JSON parser keeps an object's keys in their order, which takes quadratic time.
enum class Keys : std::uint8_t { ordered, sorted };

/// To be called before the text is parsed. Copying or printing a value recurses.
void require_json_limits(std::string_view text, Keys keys);

/// To be called before the text is parsed, since toml++ recurses once for each part of a key.
void require_toml_limits(std::string_view text);

}  // namespace opdiff
