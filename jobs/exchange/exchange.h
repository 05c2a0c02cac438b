// Cases written to files, to be run where opdiff cannot go, and the judging of what comes back.
// docs/files.md has the format.
#pragma once

#include <opdiff/check/run.h>
#include <opdiff/fixtures/files/files.h>

namespace opdiff {

/// The request's cases, for a kernel that states no more than the request does. With no path named,
/// that is bf16; an option that has no default is swept.
Plan plan_export(const Request& request);

/// `format` is "hdf5", "safetensors" or "npz". Throws `UsageError` unless the folder is new or
/// empty.
void export_cases(const Plan& plan, const std::filesystem::path& folder, std::string_view format);

/// Writes one call with the caller's own tensors, which are in the operator's order of axes, as a
/// folder that `plan_check` takes. `origin` says where they came from. Throws as `export_cases`.
void export_given(const Case& c, const Tensors& inputs, const Tensor& result,
                  const std::string& origin, const std::filesystem::path& folder);

/// Throws `UsageError` unless the folder is new or empty.
void require_unused(const std::filesystem::path& folder);

/// The plan that judges the folder's outputs; only `cases`, if any are given. Throws `UsageError`,
/// here or when it is run, for a file that cannot be what it should. A call from
/// `export_given` is judged here, and is a section of the plan's report.
Plan plan_check(const std::filesystem::path& folder, const std::vector<std::string>& cases = {});

/// Throws `TargetAbsent` if opdiff was built without HDF5.
const TensorFiles& tensor_files();

}  // namespace opdiff
