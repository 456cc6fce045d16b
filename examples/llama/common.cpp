#include "common.h"

#include <map>
#include <regex>

std::optional<std::string> rewrite(const std::string &name, const std::string &pattern, const std::string &form) {
  static std::map<std::string, std::regex> compiled;
  std::smatch groups;
  if (!std::regex_match(name, groups, compiled.try_emplace(pattern, pattern).first->second)) return {};
  return groups.format(form);
}
