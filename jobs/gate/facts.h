// The metadata of a suite. Internal.
#pragma once

#include <opdiff/jobs/gate/baseline.h>
#include <opdiff/jobs/gate/file.h>

namespace opdiff::gate {

/// All that is known before its engine runs. Throws `UsageError` if a named file is missing. The
/// files in `written` are the command's outputs, though their names may be those of models.
Facts facts_of_engine(const Gate& gate, const GateSuite& suite,
                      const std::vector<fs::path>& written = {});

/// The stamp of each file that a word or a variable of the command may name.
std::map<fs::path, std::string> stamps_of_words(const GateSuite& suite);

/// What a server says of itself, and what it has loaded, beyond the settings that are `known`.
Facts facts_of_server(const Server& server, const Settings& known);

bool has_model(const Settings& settings);

/// Of an operator suite, before its sections are added.
Facts facts_of_operators(const GateSuite& suite);
Facts facts_of_kernel(const Section& section);

/// Adds those that `facts` lacks.
void add_facts(Facts& facts, const Facts& more);

/// The hash of a file, or of each file in a folder, and what a GGUF file or a Hugging Face config
/// says of the model. Their names start with `prefix`.
Settings facts_of_model(const std::string& prefix, const fs::path& path);

/// Remembered for as long as the file stays the same.
std::string hash_of(const fs::path& file);

}  // namespace opdiff::gate
