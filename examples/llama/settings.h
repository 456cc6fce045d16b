// Checked access to a model's settings.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <regex>

#include "common.h"

// A JSON object whose settings are taken out as they are understood, so that what is left can be refused. Null is the
// same as absent.
class Settings {
 public:
  using json = nlohmann::json;

  // Keeps every product of three sizes far inside 64 bits.
  static constexpr int64_t kMostSize = 1 << 20;

  Settings(json values, std::string prefix) : values_(std::move(values)), prefix_(std::move(prefix)) {}

  bool has(const std::string &key) const { return values_.contains(key) && !values_[key].is_null(); }

  double number(const std::string &key, std::optional<double> fallback = {}) {
    const json value = take(key, fallback ? json(*fallback) : json());
    if (!value.is_number() || value <= 0) refuse(key, value, "it must be a positive number");
    return value;
  }

  int64_t size(const std::string &key, std::optional<int64_t> fallback = {}, int64_t most = kMostSize) {
    const json value = take(key, fallback ? json(*fallback) : json());
    if (!value.is_number_integer() || value < 1 || value > most) {
      refuse(key, value, "it must be a whole number from 1 to " + std::to_string(most));
    }
    return value;
  }

  // The first choice is the default.
  json among(const std::string &key, const std::vector<json> &choices) {
    const json value = take(key, choices[0]);
    if (std::find(choices.begin(), choices.end(), value) == choices.end()) {
      refuse(key, value, "the engine implements only " + json(choices).dump());
    }
    return value;
  }

  Settings section(const std::string &key) {
    const json value = take(key, json::object());
    if (!value.is_object()) refuse(key, value, "it must be an object");
    return {value, prefix_ + key + "."};
  }

  // Refuses what is left, unless it is switched off or its name matches `harmless`.
  void finish(const std::string &harmless = "") const {
    const std::regex pattern(harmless);
    for (const auto &[key, value] : values_.items()) {
      const bool off = value.is_null() || value == false;
      if (!off && !std::regex_match(key, pattern)) refuse(key, value, "the engine does not implement it");
    }
  }

  [[noreturn]] void refuse(const std::string &key, const json &value, const std::string &rule) const {
    fail(prefix_, key, " is ", value.is_null() ? "missing" : value.dump(), "; ", rule);
  }

 private:
  json take(const std::string &key, const json &fallback) {
    const json value = has(key) ? values_[key] : fallback;
    values_.erase(key);
    return value;
  }

  json values_;
  std::string prefix_;
};
