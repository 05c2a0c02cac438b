#include <opdiff/ops/definition.h>

#include <algorithm>

namespace opdiff {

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
