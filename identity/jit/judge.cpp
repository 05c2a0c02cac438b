#include <opdiff/identity/jit/judge.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/jit/nvcc.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view stale_advice = "so the cached binary is stale; remove its entry";

Dependencies untracked_among(Dependencies files) {
  std::erase_if(files, std::mem_fn(&Dependency::is_tracked));
  return files;
}

Answer unknown(std::string_view reason, const Dependencies& suspects = {}) {
  return {Verdict::unjudged,
          fmt::format("whether it is stale is unknown, since {}{}", reason,
                      suspects.empty() ? "" : "; newer than it: " + names_of(suspects)),
          suspects};
}

/// The entry has the same key as before, so no change can have entered it.
Answer compare(const Inputs& before, const Inputs& now) {
  Answer answer{Verdict::failed, "", changes_between(before.files, now.files)};
  for (const auto& [name, value] : now.implicit) {
    const std::string old = value_of(before.implicit, name);
    // These only matter by the files that they lead to, and by the host compiler's version.
    if (old == value || name.ends_with("PATH") || name == "NVCC_CCBIN") continue;
    answer.settings.push_back(fmt::format(R"x({} ("{}", now "{}"))x", name, old, value));
  }
  std::vector<std::string> all = answer.settings;
  if (!answer.files.empty()) all.push_back(names_of(answer.files));
  if (all.empty()) return {Verdict::passed, "nothing that it was built from has changed"};
  answer.message = fmt::format("{} changed without entering the cache key, {}",
                               fmt::join(all, " and "), stale_advice);
  return answer;
}

class Judge {
 public:
  Judge(Entry entry, const Use& use, const Kept& kept)
      : entry_(std::move(entry)), use_(use), kept_(kept) {}

  KernelFindings run(const Notify& notify) {
    Answer answer;
    try {
      if (!use_.is_new) baseline_ = kept_.find(entry_.id());
      recall();
      answer = entry_.cache == Cache::triton ? judge_triton() : judge_nvcc(notify);
      if (answer.verdict == Verdict::passed && !baseline_) {
        baseline_ = {was_seen_, entry_.compiler, was_seen_ ? entry_.flags : Words(), now_};
        kept_.add(entry_.id(), *baseline_);
      }
    } catch (const std::runtime_error& error) {
      answer = without_compiler(error.what());
    }
    KernelFindings findings{entry_.name, std::string(name_of(entry_.cache)),
                            entry_.binary.parent_path(), entry_.sha256, entry_.compiler};
    if (entry_.flags_are_known) findings.flags = entry_.flags;
    if (baseline_ && baseline_->was_seen) findings.implicit = baseline_->inputs.implicit;
    if (use_.is_new && !now_.implicit.empty()) findings.implicit = now_.implicit;
    findings.notes = entry_.notes;
    findings.files = now_.files;
    findings.answer = answer;
    return findings;
  }

 private:
  /// What was seen to run counts for more than what the entry says.
  void recall() {
    if (use_.compile != nullptr) {
      entry_.flags = flags_among(use_.compile->arguments);
      entry_.compiler = fmt::format("{}, {}", use_.compile->program.string(), entry_.release);
    } else if (baseline_ && baseline_->was_seen) {
      entry_.flags = baseline_->flags;
      entry_.compiler = baseline_->compiler;
    } else {
      return;
    }
    entry_.flags_are_known = true;
    // Those are the flags that nvcc itself got, so a script around it must not add to them again.
    if (!invocation().program.empty()) entry_.compiler_path = invocation().program;
  }

  [[nodiscard]] const Invocation& invocation() const {
    return use_.compile != nullptr ? *use_.compile : use_.process.nvcc;
  }

  /// The kept files can still show an edit.
  [[nodiscard]] Answer without_compiler(std::string_view reason) const {
    if (!baseline_ || !entry_.moved_folders.empty()) return unknown(reason);
    Inputs now = baseline_->inputs;
    for (Dependency& file : now.files) {
      if (const std::string hash = hash_of(file); !hash.empty() && !file.is_tracked)
        file.sha256 = hash;
    }
    const Answer answer = compare(baseline_->inputs, now);
    return answer.verdict == Verdict::failed ? answer : unknown(reason);
  }

  Answer judge_triton() {
    now_.files = entry_.files;
    for (Dependency& file : now_.files) file.sha256 = hash_of(file);
    // An override is compiled in under the ordinary key.
    constexpr const char* name = "TRITON_KERNEL_OVERRIDE";
    const std::string value = lower_case(value_of(use_.process.nvcc.variables, name));
    now_.implicit = {{name, contains(split("1 true on yes y", " "), value) ? "1" : ""}};
    was_seen_ = use_.is_new;
    if (use_.is_new) return {Verdict::passed, "it was compiled from today's sources"};
    const Dependencies untracked = untracked_among(now_.files);
    Answer answer = {Verdict::passed, "nothing outside its key is newer than it"};
    if (baseline_) {
      answer = compare({baseline_->inputs.implicit, untracked_among(baseline_->inputs.files)},
                       {now_.implicit, untracked});
    } else if (const Dependencies newer = touched_since(untracked, entry_.born); !newer.empty()) {
      answer = unknown("no audit saw it compiled", newer);
    } else if (!now_.implicit[0].value.empty()) {
      answer = unknown("no audit saw whether it was compiled with its override");
    }
    return answer.verdict == Verdict::passed && !entry_.obstacle.empty() ? unknown(entry_.obstacle)
                                                                         : answer;
  }

  Answer judge_nvcc(const Notify& notify) {
    if (entry_.binary.extension() != ".cubin") return unknown("only nvcc is asked what it reads");
    if (entry_.flags.empty() && !entry_.flags_are_known) return unknown(entry_.obstacle);
    const Invocation& seen = invocation();
    for (const char* name :
         {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"})
      now_.implicit.push_back({name, value_of(seen.variables, name)});
    const Nvcc nvcc(entry_, seen);
    now_.implicit.push_back({"host compiler", nvcc.host_compiler()});
    // DeepGEMM's key holds only the first two numbers of it.
    now_.implicit.push_back({"nvcc", nvcc.release()});
    const SortedFlags flags = todays_flags();
    if (entry_.tracked_folders.empty()) entry_.tracked_folders = flags.include_folders;
    now_.files = nvcc.dependencies(entry_, flags.harmless, use_.id);
    const std::set<fs::path> tracked = tracked_headers(entry_);
    for (Dependency& file : now_.files)
      file.is_tracked = tracked.contains(fs::canonical(file.path));

    const Dependencies newer = touched_since(now_.files, entry_.born);
    // A file that was written during the compile may have been read before or after.
    was_seen_ = use_.compile != nullptr && newer.empty();
    Answer answer = {Verdict::passed, "it was compiled from today's files"};
    if (baseline_) {
      answer = compare(baseline_->inputs, now_);
    } else if (!was_seen_ && flags.refused.empty()) {
      answer = compile_again(nvcc, flags.harmless, newer, notify);
    }
    if (flags.refused.empty() || answer.verdict == Verdict::failed) return answer;
    if (was_seen_) kept_.add(entry_.id(), {true, entry_.compiler, entry_.flags, now_});
    return unknown(
        fmt::format("nvcc was asked without these words, which are not known to be "
                    "harmless: {:.300}",
                    fmt::to_string(fmt::join(flags.refused, " "))));
  }

  [[nodiscard]] SortedFlags todays_flags() const {
    Words flags = entry_.flags;
    for (std::string& word : flags) {
      for (const auto& [old, now] : entry_.moved_folders) {
        if (word == old || word == old + '/') word = now;
      }
    }
    return sort_flags(flags);
  }

  /// With no kept hashes, times cannot tell an edit from a touch or a copy. The code can.
  [[nodiscard]] Answer compile_again(const Nvcc& nvcc, const Words& flags,
                                     const Dependencies& newer, const Notify& notify) const {
    // Each of a job's processes may load the same stale entry.
    static std::map<std::string, bool> known;
    std::string key = entry_.id() + kept_.add_list(now_.files);
    for (const Setting& setting : now_.implicit) key += '\n' + setting.value;
    if (!known.contains(key)) {
      notify(fmt::format("no hashes are kept for {}; compiling it aside, to compare", entry_.name));
      known.emplace(key, nvcc.reproduces(entry_, flags));
    }
    if (known[key]) return {Verdict::passed, "compiling it again today gives the same code"};
    const Dependencies suspects = untracked_among(newer);
    std::error_code gone;
    if (!entry_.obstacle.empty()) return unknown(entry_.obstacle, suspects);
    // It may be a script that adds flags.
    if (fs::exists(entry_.compiler_path, gone) && nvcc.release() == entry_.release &&
        !fs::equivalent(entry_.compiler_path, nvcc.program(), gone))
      return unknown("the compiler that it names is not run", suspects);
    return {Verdict::failed,
            fmt::format("compiling it again today gives other code, {}. {}", stale_advice,
                        suspects.empty() ? "No file outside the key is newer, which leaves an "
                                           "implicit flag, a compiler or an include folder"
                                         : "Newer, and outside the key: " + names_of(suspects)),
            suspects};
  }

  Entry entry_;
  const Use& use_;
  const Kept& kept_;
  std::optional<Baseline> baseline_;
  Inputs now_;
  bool was_seen_ = false;
};

}  // namespace

KernelFindings judge(Entry entry, const Use& use, const Kept& kept, const Notify& notify) {
  return Judge(std::move(entry), use, kept).run(notify);
}

}  // namespace opdiff::jit
