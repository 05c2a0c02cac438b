// A TOML table whose errors carry their line, and which notices keys that nobody asked for.
// Internal.
#pragma once

#include <opdiff/core/toml.h>
#include <opdiff/jobs/gate/file.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

namespace opdiff::gate {

class TomlTable {
 public:
  TomlTable(const toml::table& table, TomlReader& reader) : table_(&table), reader_(&reader) {}

  /// Null if it is absent. Letter case, and "-" for "_", make no difference.
  const toml::node* find(std::string_view name) {
    if (!contains(known_, name)) known_.push_back(name);
    const toml::node* found = nullptr;
    reader_->point_at(*table_);
    for (const auto& [key, node] : *table_) {
      if (plain(key) != name) continue;
      reader_->point_at(node);
      if (found != nullptr) throw UsageError(fmt::format("{} is given twice", name));
      found = &node;
    }
    return found;
  }

  /// Empty if it is absent.
  std::string text(std::string_view name) {
    const toml::node* node = find(name);
    return node != nullptr ? text_of(name, *node) : "";
  }

  std::string required(std::string_view name) {
    std::string value = text(name);
    if (is_blank(value)) throw UsageError(fmt::format("{} is missing or empty", name));
    return value;
  }

  /// One value, or a list.
  Words words(std::string_view name) {
    const toml::node* node = find(name);
    return node != nullptr ? words_of(name, *node) : Words();
  }

  Words command(std::string_view name) {
    const toml::node* node = find(name);
    if (node == nullptr) return {};
    Words words = words_of(name, *node);
    if (words.empty() || (!node->is_array() && words[0].find(' ') != std::string::npos)) {
      throw UsageError(fmt::format(
          R"(no shell reads {}, so it is a list of words, such as ["./engine", "-v"])", name));
    }
    return words;
  }

  /// The entries of a table whose keys are the user's. A list's values are joined by commas.
  Settings entries(std::string_view name) {
    Settings all;
    for (const auto& [key, node] : table(name))
      all.push_back({std::string(key), fmt::to_string(fmt::join(words_of(key, node), ","))});
    return all;
  }

  /// Empty if it is absent.
  const toml::table& table(std::string_view name) {
    static const toml::table none;
    const toml::node* node = find(name);
    if (node != nullptr && !node->is_table())
      throw UsageError(fmt::format("{0} is a table, as in {0} = {{ key = 1 }}", name));
    return node != nullptr ? *node->as_table() : none;
  }

  std::string json(std::string_view name) {
    std::ostringstream text;
    text << toml::json_formatter(table(name));
    return text.str();
  }

  TomlTable child(std::string_view name) { return {table(name), *reader_}; }

  /// Those written [[name]], or the one written [name].
  std::vector<TomlTable> children(std::string_view name) {
    const toml::node* node = find(name);
    if (node == nullptr) return {};
    if (node->is_table()) return {{*node->as_table(), *reader_}};
    if (!node->is_array_of_tables())
      throw UsageError(fmt::format("each {0} is a table that starts with [[{0}]]", name));
    std::vector<TomlTable> all;
    for (const toml::node& item : *node->as_array()) all.emplace_back(*item.as_table(), *reader_);
    return all;
  }

  /// Throws for a key that has not been asked for.
  void finish(std::string_view what) {
    for (const auto& [key, node] : *table_) {
      reader_->point_at(node);
      choose(what, plain(key), known_);
    }
    reader_->point_at(*table_);
  }

 private:
  static std::string plain(std::string_view key) {
    return replaced(lower_case(std::string(key)), "-", "_");
  }

  static std::string text_of(std::string_view name, const toml::node& node) {
    if (const auto text = scalar_text(node); text && is_text(*text)) return *text;
    throw UsageError(fmt::format("{} takes text or a number here", name));
  }

  static Words words_of(std::string_view name, const toml::node& node) {
    if (!node.is_array()) return {text_of(name, node)};
    Words words;
    for (const toml::node& item : *node.as_array()) words.push_back(text_of(name, item));
    return words;
  }

  const toml::table* table_;
  TomlReader* reader_;
  std::vector<std::string_view> known_;
};

}  // namespace opdiff::gate
