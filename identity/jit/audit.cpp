#include <opdiff/identity/jit/audit.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/jit/flags.h>
#include <opdiff/identity/jit/judge.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unistd.h>
#include <map>
#include <utility>

namespace opdiff {
namespace jit {
namespace {

namespace fs = std::filesystem;

bool is_source(const fs::path& name) {
  static const Words extensions = split(".h .hh .hpp .hxx .cuh .cu .inl .inc .py .pyc", " ");
  return contains(extensions, name.extension().string());
}

/// Python opens __pycache__/kernels.cpython-312.pyc in place of kernels.py.
std::string source_behind(const fs::path& file) {
  if (file.extension() != ".pyc") return file.lexically_normal();
  const std::string name = file.filename();
  return (file.parent_path() / ".." / (name.substr(0, name.find('.')) + ".py")).lexically_normal();
}

int rank_of(Verdict verdict) { return verdict == Verdict::failed ? 3 : static_cast<int>(verdict); }

class Auditor : public Watcher {
 public:
  explicit Auditor(const AuditRequest& request) : notify_(request.notify), kept_(request.hashes) {}

  [[nodiscard]] bool cares_for(const fs::path& name) const override {
    return is_source(name) || is_binary(name) || name.filename() == ".committed";
  }

  void opened(pid_t id, const fs::path& file) override {
    if (is_source(file)) {
      process(id).sources.insert(source_behind(file));
    } else {
      use(id, file, is_binary(file) ? How::loaded : How::found);
    }
  }

  void touched(pid_t id, const fs::path& file) override {
    if (file.filename() == ".committed") use(id, file, How::found);
  }

  void renamed(pid_t id, const fs::path& from, const fs::path& to) override {
    std::error_code gone;
    const fs::path draft = fs::weakly_canonical(from, gone);
    const auto compile = compiles_.extract(draft);
    if (!compile.empty()) compiles_[fs::weakly_canonical(to, gone)] = compile.mapped();
    // An entry that is only moved or unpacked has not been compiled.
    const bool is_built =
        !compile.empty() || (draft.parent_path().filename() == "tmp" && fs::is_directory(to, gone));
    if (is_built || to.filename().string().starts_with("__grp__")) use(id, to, How::published);
  }

  void started(pid_t id) override {
    ended(id);
    const Words words = arguments_of(id);
    if (words.empty() || fs::path(words[0]).filename() != "nvcc") return;
    const Invocation nvcc{link_of(id, "exe"), words, compiler_variables(id)};
    for (pid_t above = id; (above = parent_of(above)) > 1 && above != getpid();)
      process(above).nvcc = nvcc;
    if (source_among(words).empty() || (!contains(words, "-cubin") && !contains(words, "--cubin")))
      return;
    std::error_code gone;
    compiles_[fs::weakly_canonical(link_of(id, "cwd") / source_among(words), gone).parent_path()] =
        nvcc;
  }

  void ended(pid_t id) override {
    processes_.erase(id);
    std::erase_if(publishers_, [&](const auto& pair) { return pair.first == id; });
    const auto node = holders_.extract(id);
    if (node.empty()) return;
    kept_.remove(node.mapped().holder);
    if (const StaleProcess stale = staleness(node.mapped().holder); !stale.files.empty())
      findings_.stale.push_back(stale);
  }

  void each_second() override {
    edits_.clear();
    for (auto& [id, running] : holders_) {
      const StaleProcess stale = staleness(running.holder, Look::reuse);
      if (!stale.files.empty() && !std::exchange(running.was_warned, true))
        notify_(fmt::format("process {}: {}", id, stale.message()));
    }
  }

  Findings conclude() {
    for (const Holder& holder : kept_.holders()) {
      StaleProcess stale = staleness(holder);
      stale.is_foreign = true;
      // Another project's process is no fault of this command.
      const auto is_shared = [&](const Dependency& file) {
        return findings_.kernels.empty() || paths_read_.contains(file.path);
      };
      if (std::ranges::any_of(stale.files, is_shared)) findings_.stale.push_back(stale);
    }
    findings_.hashes = kept_.folder();
    return findings_;
  }

 private:
  enum class How : std::uint8_t { published, found, loaded };
  enum class Look : std::uint8_t { afresh, reuse };

  struct Running {
    Holder holder;
    /// For each kernel's text and flags: its place among the holder's, and its entry's id.
    std::map<std::string, std::pair<std::size_t, std::string>> places;
    bool was_warned = false;
  };

  Process& process(pid_t id) {
    const auto [place, is_new] = processes_.try_emplace(id);
    if (is_new) place->second.nvcc.variables = compiler_variables(id);
    return place->second;
  }

  void use(pid_t id, const fs::path& path, How how) {
    try {
      const std::optional<Entry> entry = read_entry(path, process(id));
      if (!entry || (how == How::loaded && path.filename() != entry->binary.filename())) return;
      const auto compile = compiles_.extract(entry->binary.parent_path());
      const bool is_new = how == How::published || !compile.empty();
      if (is_new) publishers_.emplace(id, entry->id());
      KernelFindings kernel =
          judge(*entry, {id, process(id), is_new, compile.empty() ? nullptr : &compile.mapped()},
                kept_, notify_);
      kernel.was_compiled = is_new;
      kernel.was_hit = !is_new && (how == How::found || !is_publisher(id, entry->id()));
      for (const Dependency& file : kernel.files) paths_read_.insert(file.path);
      add(entry->id(), kernel);
      if (how == How::loaded) hold(id, *entry, kernel.files);
    } catch (const std::exception& error) {
      const fs::path folder = how == How::published ? path : path.parent_path();
      add(folder,
          {.name = folder.filename(),
           .cache = "unknown",
           .folder = folder,
           .answer = {Verdict::unjudged, fmt::format("cannot audit it: {}", error.what())}});
    }
  }

  /// Or its child: DeepGEMM has cuobjdump read what it has just compiled.
  [[nodiscard]] bool is_publisher(pid_t id, const std::string& entry_id) const {
    while (id > 1 && !publishers_.contains({id, entry_id})) id = parent_of(id);
    return id > 1;
  }

  /// Of an entry's uses, the worst stands.
  void add(const std::string& entry_id, KernelFindings kernel) {
    const auto [place, is_new] = places_.try_emplace(entry_id, findings_.kernels.size());
    if (is_new) findings_.kernels.push_back(kernel);
    KernelFindings& known = findings_.kernels[place->second];
    kernel.was_compiled = known.was_compiled |= kernel.was_compiled;
    kernel.was_hit = known.was_hit |= kernel.was_hit;
    if (!is_new && rank_of(kernel.answer.verdict) <= rank_of(known.answer.verdict)) return;
    known = kernel;
    if (kernel.answer.verdict == Verdict::failed)
      notify_(fmt::format("{}: {}", kernel.name, kernel.answer.message));
  }

  void hold(pid_t id, const Entry& entry, const Dependencies& files) {
    if (files.empty()) return;
    Running& running = holders_[id];
    Holder& holder = running.holder;
    if (holder.id == 0) holder = {id, start_of(id), link_of(id, "exe").filename()};
    // A process that builds the same kernel anew has put the old one aside.
    const std::string kernel = entry.cache == Cache::triton
                                   ? entry.id()
                                   : fmt::format("{} {} {}", entry.name, entry.source, entry.flags);
    auto& [place, entry_id] =
        running.places.try_emplace(kernel, holder.kernels.size(), "").first->second;
    if (std::exchange(entry_id, entry.id()) == entry.id()) return;
    holder.kernels.resize(running.places.size());
    holder.kernels[place] = {entry.name, kept_.add_list(files)};
    lists_[holder.kernels[place].list] = files;
    kept_.add(holder);
  }

  StaleProcess staleness(const Holder& holder, Look look = Look::afresh) {
    if (look == Look::afresh) edits_.clear();
    StaleProcess stale{holder.id, holder.program};
    for (const auto& [kernel, list] : holder.kernels) {
      if (!lists_.contains(list)) lists_.emplace(list, kept_.list(list));
      if (!edits_.contains(list)) edits_.emplace(list, edited_among(lists_[list]));
      for (const Dependency& file : edits_[list]) {
        // A removed file, such as a temporary one, offers no newer kernel.
        if (hash_of(file).empty()) continue;
        stale.kernels.insert(kernel);
        if (!contains(stale.files, file.name(), &Dependency::name)) stale.files.push_back(file);
      }
    }
    return stale;
  }

  Notify notify_;
  Kept kept_;
  Findings findings_;
  std::map<std::string, std::size_t> places_;  ///< of each entry's id among the kernels
  std::set<std::string> paths_read_;
  std::map<pid_t, Process> processes_;
  std::map<fs::path, Invocation> compiles_;  ///< by the folder that holds the source
  std::set<std::pair<pid_t, std::string>> publishers_;
  std::map<pid_t, Running> holders_;
  std::map<std::string, Dependencies> lists_;
  std::map<std::string, Dependencies> edits_;  ///< in each list, at the last look
};

}  // namespace
}  // namespace jit

Document audit_jit_caches(const AuditRequest& request) {
  if (request.command.empty()) throw UsageError("a command needs a program's name");
  jit::Auditor auditor(request);
  const jit::Watched watched = jit::watch(request.command, request.output, auditor);
  jit::Findings findings = auditor.conclude();
  findings.program = request.command[0];
  findings.watched = watched;
  return jit::document_of(findings);
}

}  // namespace opdiff
