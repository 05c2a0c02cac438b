#include <opdiff/ops/definition.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace opdiff {

void detail::require_path(const std::string& op, const std::function<bool(const Path&)>& takes,
                          const Path& path) {
  if (takes(path)) return;
  std::vector<std::string_view> plain;
  for (const Path& other : all_paths()) {
    if (other.name == other.plain && takes(other)) plain.push_back(other.name);
  }
  throw UsageError(fmt::format("{} has no path {}; it takes {} and their variants", op, path.name,
                               fmt::join(plain, ", ")));
}

Work detail::moving(const Signature& signature) {
  Work work;
  for (const auto* side : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *side)
      work.bytes += static_cast<double>(element_count(spec.shape) * size_of(spec.dtype));
  }
  return work;
}

const FieldDescription* Definition::find(std::string_view field) const {
  const auto found = std::ranges::find(fields, field, &FieldDescription::name);
  return found == fields.end() ? nullptr : &*found;
}

std::vector<std::string> Definition::optional_inputs() const {
  std::vector<std::string> names;
  for (const FieldDescription& field : fields)
    names.insert(names.end(), field.adds.begin(), field.adds.end());
  return names;
}

}  // namespace opdiff
