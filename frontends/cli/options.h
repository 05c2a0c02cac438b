// Declares commands and their options. Only options.cpp includes CLI11, which is slow to compile.
#pragma once

#include <opdiff/core/report.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace opdiff::cli {

class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  void require() const;
  void exclude(const Option& other) const;

 private:
  CLI::Option* option_;
};

/// What an option is bound to must outlive the parse; `keep` gives such a place.
class Command {
 public:
  using Words = std::vector<std::string>;

  /// Lets `declare` add the commands, runs the one that was named, and gives the exit status.
  static int main(int argc, char** argv, const std::function<void(Command&)>& declare);

  Command subcommand(const char* name, const char* help);
  /// A command with no action needs one of its subcommands.
  void does(std::function<Verdict()> action);

  template <class Value>
  Value& keep() {
    const auto value = std::make_shared<Value>();
    hold(value);
    return *value;
  }

  Option value(const char* name, const char* type, const char* help, std::string& place);
  Option value(const char* name, const char* type, const char* help,
               const std::function<void(const std::string&)>& take);
  /// It can be repeated. `names` also splits at commas.
  Option list(const char* name, const char* type, const char* help, Words& place);
  Option list(const char* name, const char* type, const char* help,
              const std::function<void(const Words&)>& take);
  Option names(const char* name, const char* help, Words& place);
  Option flag(const char* name, const char* help, bool& place);
  /// Positional: one, or all that are left.
  Option word(const char* name, const char* help, std::string& place);
  Option words(const char* name, const char* help, Words& place);
  /// A command line after "--", word for word.
  void rest(const char* help, Words& place);

  /// How opdiff was called, for the lines that tell a user what to run.
  [[nodiscard]] std::string program() const;

 private:
  struct Shared;

  Command(CLI::App* app, Shared* shared) : app_(app), shared_(shared) {}
  void hold(std::shared_ptr<void> value);

  CLI::App* app_;
  Shared* shared_;
};

}  // namespace opdiff::cli
