// A gate file, read and checked. Internal.
#pragma once

#include <opdiff/check/run.h>
#include <opdiff/jobs/gate/folder.h>
#include <opdiff/jobs/gate/gate.h>
#include <opdiff/jobs/gate/server.h>
#include <opdiff/jobs/gate/text.h>

namespace opdiff::gate {

using Words = std::vector<std::string>;

enum class SuiteKind : std::uint8_t { operators, command, server };

std::string_view name_of(SuiteKind kind);

struct Labels {
  GateTier tier = GateTier::quick;
  Words tags;
};

struct CaseFile {
  std::string name;  ///< its path from the gate file's folder
  Labels labels;
};

/// Its paths are as they were written, from the gate file's folder.
struct GateSuite {
  std::string name;
  SuiteKind kind = SuiteKind::command;
  Labels labels;

  Request request;  ///< of operator cases, with whole paths

  std::vector<CaseFile> cases;  ///< in the order of their names
  Words idle_patterns;          ///< those of `cases` that match no file
  Program program;              ///< the command, or the one that starts the server
  Words models;
  Words tokenizers;
  Words engine;
  Words libraries;
  std::string threads;
  Settings metadata;
  double seconds = 300;  ///< for one case

  Words files;  ///< that a command writes

  ServerSpec server;  ///< but for its `launch`
  Route route = Route::chat;
  std::string parameters = "{}";  ///< JSON

  /// The program with {model}, {tokenizer}, {threads} and `more` filled in.
  [[nodiscard]] Program program_with(Settings more) const;
  /// Of a server suite. Throws `UsageError` for a case that is no request.
  [[nodiscard]] ServerRequest request_for(const std::string& case_name) const;
  [[nodiscard]] ServerSpec server_with_launch() const;
  /// Whether it writes files to a place that another run could write to as well.
  [[nodiscard]] bool writes_in_place() const;
};

struct Gate {
  fs::path file;  ///< as it was given
  std::string text;
  fs::path folder;  ///< this and the next two are whole paths
  fs::path baseline;
  fs::path history;
  Index jobs = 4;
  std::vector<GateSuite> suites;
  std::vector<Drift> drifts;
  Patrol patrol;
  Secrets secrets;
};

/// Throws `UsageError`, naming the file, the line and the cause.
Gate read_gate(const Options& options);
/// The same for the text that the file has, or is about to have.
Gate parse_gate(const Options& options, std::string text);

/// Throws `UsageError` for one that is misspelt, or that the suite has no value for.
void check_placeholders(const GateSuite& suite);

/// As a TOML string.
std::string toml_string(std::string_view text);

}  // namespace opdiff::gate
