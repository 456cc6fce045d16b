// Checked access to a model's settings.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mxp {
class Checkpoint;
}

// Remembers which settings were read, so that the rest can be refused. Null is the same as absent, but for `defaults`.
// The key of a nested setting is its path, as in "rope_scaling.factor". Copies and sections share their settings.
class Settings {
 public:
  // Keeps every product of three sizes far inside 64 bits.
  static constexpr int64_t kMostSize = 1 << 20;

  static Settings from_json(const std::string &path);
  // The metadata whose keys start with `prefix`, without it.
  static Settings from_gguf(const mxp::Checkpoint &checkpoint, const std::string &path, const std::string &prefix);

  Settings section(const std::string &key) const;
  // A setting or a section.
  bool has(const std::string &key) const;

  // Each of these refuses a value of another kind, and a missing one that has no fallback.
  bool flag(const std::string &key, bool fallback = false);
  double number(const std::string &key, std::optional<double> fallback = {});
  int64_t size(const std::string &key, std::optional<int64_t> fallback = {}, int64_t most = kMostSize);
  // A size or 0.
  int64_t count(const std::string &key, int64_t fallback = 0, int64_t most = INT32_MAX);
  // The first choice is the fallback.
  std::string among(const std::string &key, const std::vector<std::string> &choices);
  // The first `length` items of a list.
  std::vector<std::string> each_among(const std::string &key, const std::vector<std::string> &choices, size_t length);
  // Whether a list has this item, which is given as JSON.
  bool lists(const std::string &key, const std::string &item);
  // Refuses any value but this one, which is given as JSON.
  void expect(const std::string &key, const std::string &value);
  // Counts the settings whose keys match a regular expression as read.
  void ignore(const std::string &pattern);

  // Takes the members of a JSON object for the keys that are absent.
  void defaults(const std::string &object);
  // Moves a setting or a section. Messages keep its old name.
  void rename(const std::string &from, const std::string &to);

  // Deals with what was not read. It passes what is switched off or known to be harmless, refuses what is named like a
  // part of the arithmetic, and warns of the rest.
  void finish();
  [[noreturn]] void refuse(const std::string &key, const std::string &rule) const;

 private:
  struct Store;

  Settings(std::shared_ptr<Store> store, std::string prefix) : store_(std::move(store)), prefix_(std::move(prefix)) {}
  int64_t integer(const std::string &key, std::optional<int64_t> fallback, int64_t least, int64_t most);

  std::shared_ptr<Store> store_;
  std::string prefix_;
};

// The row of a table whose `name` a setting has. The first is the fallback.
template <class Row, size_t kRows>
const Row &choose(Settings &settings, const std::string &key, const Row (&table)[kRows]) {
  std::vector<std::string> names;
  for (const Row &row : table) names.push_back(row.name);
  return table[std::find(names.begin(), names.end(), settings.among(key, names)) - names.begin()];
}
