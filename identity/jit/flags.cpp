#include <opdiff/identity/jit/flags.h>

#include <opdiff/core/lists.h>

#include <fnmatch.h>
#include <array>
#include <cctype>
#include <filesystem>

namespace opdiff::jit {
namespace {

bool matches(const std::string& pattern, const std::string& text) {
  return text.size() < 4096 && fnmatch(pattern.c_str(), text.c_str(), FNM_EXTMATCH) == 0;
}

constexpr const char* switches =
    "-?(-)@(O[0-3]|G|g|w|v|m64|lineinfo|generate-line-info|device-debug|use_fast_math|"
    "?(expt-)extended-lambda|expt-relaxed-constexpr|restrict|extra-device-vectorization|"
    "disable-warnings|res-usage|resource-usage|allow-unsupported-compiler|"
    "Wno-deprecated-@(gpu-targets|declarations))";

struct ValuedFlag {
  const char* names;
  const char* piece;  ///< what each part of its value must match, between the commas
  bool is_quoted;     ///< by nvcc, which makes spaces and operators safe
};

// A part that starts with @ would be read as a file of further flags.
constexpr std::array valued_flags = {
    ValuedFlag{"-I --include-path", "[!@-]*", true},
    ValuedFlag{"-isystem --system-include -include --pre-include", "[!@-]*", true},
    ValuedFlag{"-D --define-macro -U --undefine-macro", "[A-Za-z_]*", true},
    ValuedFlag{"-arch --gpu-architecture -code --gpu-code -gencode --generate-code -std --std "
               "--optimize -maxrregcount --maxrregcount -ftz --ftz -fmad --fmad -prec-div "
               "--prec-div -prec-sqrt --prec-sqrt -rdc --relocatable-device-code -diag-suppress "
               "--diag-suppress -diag-warn --diag-warn -diag-error --diag-error -Werror --Werror "
               "-t --threads -split-compile --split-compile -dopt --dopt -ftemplate-depth "
               "--ftemplate-depth -ftemplate-backtrace-limit --ftemplate-backtrace-limit "
               "-static-global-template-stub --static-global-template-stub",
               "[a-z0-9]*", false},
    ValuedFlag{"-Xcompiler --compiler-options",
               "-@(O[0-3s]|g|w|W[a-z][a-z]*|D[A-Za-z_]*|rdynamic|pthread|fvisibility=*|"
               "f?(no-)@(PIC|pic|concepts|permissive|strict-aliasing|exceptions|rtti|fast-math))",
               false},
    ValuedFlag{"-Xptxas --ptxas-options",
               "@(+([0-9])|-?(-)@(v|verbose|w|O[0-3]|warn-*|Werror|warning-as-error|"
               "@(register-usage-level|opt-level|maxrregcount|fmad|dlcm|dscm|def-load-cache|"
               "allow-expensive-optimizations)?(=*)))",
               false},
    ValuedFlag{"-Xcudafe", "--@(diag_suppress=*|display_error_number)", false}};

bool is_harmless(const ValuedFlag& flag, const std::string& value) {
  const std::string_view marks = flag.is_quoted ? "_+=.,/:-@~ ()<>*" : "_+=.,/:-";
  const auto is_plain = [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter > 127 || contains(marks, static_cast<char>(letter));
  };
  const Words pieces = split(value, ",");
  // nvcc takes the spaces off each part.
  const auto fits = [&](const std::string& piece) {
    return piece[0] != ' ' && matches(flag.piece, piece);
  };
  return !pieces.empty() && std::ranges::all_of(value, is_plain) &&
         std::ranges::all_of(pieces, fits);
}

/// Sorts the flag at `place`, and gives the number of words that it has.
std::size_t sort_one(const Words& flags, std::size_t place, SortedFlags& sorted) {
  const std::string& word = flags[place];
  for (const ValuedFlag& flag : valued_flags) {
    for (const std::string& name : split(flag.names, " ")) {
      const bool is_apart = word == name && place + 1 < flags.size();
      const bool has_equals = word.starts_with(name + '=');
      const bool is_joined = name.size() == 2 && flag.is_quoted && word.starts_with(name);
      if (!is_apart && !has_equals && !is_joined) continue;
      const std::string value =
          is_apart ? flags[place + 1] : word.substr(name.size() + (has_equals ? 1 : 0));
      Words& list = is_harmless(flag, value) ? sorted.harmless : sorted.refused;
      list.insert(list.end(), {name, value});
      if (&flag == valued_flags.data()) sorted.include_folders.push_back(value);
      return is_apart ? 2 : 1;
    }
  }
  (matches(switches, word) ? sorted.harmless : sorted.refused).push_back(word);
  return 1;
}

bool is_source(const std::filesystem::path& word) {
  return word.filename() == "kernel.cu" || word.filename() == "kernel.asc" ||
         word.filename() == "kernel.hip";
}

}  // namespace

Words shell_words(const std::string& line) {
  Words words;
  char quote = 0;
  bool is_in_word = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    const bool is_gap = quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0;
    if (!is_gap && !is_in_word) words.emplace_back();
    is_in_word = !is_gap;
    if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else if (!is_gap) {
      words.back() += line[letter == '\\' && quote != '\'' && i + 1 < line.size() ? ++i : i];
    }
  }
  return words;
}

Words flags_among(const Words& words) {
  Words flags;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "-o" || word == "--output-file") {
      ++i;
    } else if (!is_source(word) && !matches("@(-?(-)cubin|-o=*|--output-file=*)", word)) {
      flags.push_back(word);
    }
  }
  return flags;
}

std::string source_among(const Words& words) {
  const auto found = std::ranges::find_if(words, is_source);
  return found == words.end() ? "" : *found;
}

SortedFlags sort_flags(const Words& flags) {
  SortedFlags sorted;
  for (std::size_t place = 0; place < flags.size();) place += sort_one(flags, place, sorted);
  return sorted;
}

}  // namespace opdiff::jit
