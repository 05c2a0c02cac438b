#include "options.h"

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>

#include <CLI/CLI.hpp>

#include <iostream>
#include <map>

namespace opdiff::cli {

struct Command::Shared {
  std::string program;
  std::vector<std::shared_ptr<void>> held;
  std::map<const CLI::App*, std::function<Verdict()>> actions;
  std::map<const CLI::App*, Words*> rests;
};

void Option::require() const { option_->required(); }

void Option::exclude(const Option& other) const { option_->excludes(other.option_); }

int Command::main(int argc, char** argv, const std::function<void(Command&)>& declare) {
  Shared shared{argv[0]};
  CLI::App app("Judges ML kernels against an fp64 reference.", "opdiff");
  app.set_version_flag("--version", "opdiff " OPDIFF_VERSION);
  app.footer("Exit status: 0 passed, 1 failed, 2 could not judge.");
  Command root(&app, &shared);
  declare(root);

  // CLI11 would only say that a subcommand is required.
  const CLI::App* level = &app;
  for (int i = 1; i < argc && argv[i][0] != '-'; ++i) {
    const std::vector<const CLI::App*> all = level->get_subcommands({});
    std::vector<std::string_view> names;
    names.reserve(all.size());
    for (const CLI::App* each : all) names.emplace_back(each->get_name());
    if (shared.actions.contains(level) && !contains(names, argv[i])) break;
    level = all[choose("command", argv[i], names)];
  }
  // CLI11 would split a word such as "[a,b]".
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  if (shared.rests.contains(level) && dashes != argv + argc) {
    shared.rests[level]->assign(dashes + 1, argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::RequiredError& error) {
    std::cerr << app.help() << "opdiff: " << error.what() << '\n';
    return static_cast<int>(Verdict::unjudged);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : static_cast<int>(Verdict::unjudged);
  }
  for (level = &app; !level->get_subcommands().empty();) {
    const CLI::App* next = level->get_subcommands()[0];
    // They are another action's options, and would be ignored.
    if (!level->parse_order().empty())
      throw UsageError("options go after '" + next->get_name() + "'");
    level = next;
  }
  return static_cast<int>(shared.actions.at(level)());
}

Command Command::subcommand(const char* name, const char* help) {
  app_->require_subcommand(shared_->actions.contains(app_) ? 0 : 1, 1);
  return {app_->add_subcommand(name, help)->require_subcommand(0, 0), shared_};
}

void Command::does(std::function<Verdict()> action) {
  if (app_->get_require_subcommand_max() > 0) app_->require_subcommand(0, 1);
  shared_->actions[app_] = std::move(action);
}

void Command::hold(std::shared_ptr<void> value) { shared_->held.push_back(std::move(value)); }

std::string Command::program() const { return shared_->program; }

Option Command::value(const char* name, const char* type, const char* help, std::string& place) {
  return value(name, type, help, [&place](const std::string& text) { place = text; });
}

Option Command::value(const char* name, const char* type, const char* help,
                      const std::function<void(const std::string&)>& take) {
  return Option(app_->add_option_function<std::string>(name, take, help)->type_name(type));
}

Option Command::list(const char* name, const char* type, const char* help, Words& place) {
  return list(name, type, help, [&place](const Words& texts) { place = texts; });
}

Option Command::list(const char* name, const char* type, const char* help,
                     const std::function<void(const Words&)>& take) {
  return Option(
      app_->add_option_function<Words>(name, take, help)->type_name(type)->allow_extra_args(false));
}

Option Command::names(const char* name, const char* help, Words& place) {
  const Option option = list(name, "NAME", help, place);
  app_->get_option(name)->delimiter(',');
  return option;
}

Option Command::flag(const char* name, const char* help, bool& place) {
  return Option(app_->add_flag(name, place, help));
}

Option Command::word(const char* name, const char* help, std::string& place) {
  return value(name, "", help, place);
}

Option Command::words(const char* name, const char* help, Words& place) {
  return Option(app_->add_option(name, place, help));
}

void Command::rest(const char* help, Words& place) {
  app_->footer(std::string("-- COMMAND...  ") + help);
  shared_->rests[app_] = &place;
}

}  // namespace opdiff::cli
