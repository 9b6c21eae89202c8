#include "tuner/spec_names.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include <fmt/ranges.h>

#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

/// So that "Gemma_2" is a part of "gemma2-local".
std::string letters_of(std::string_view name) {
  std::string letters = lowercase(name);
  std::erase_if(letters, [](unsigned char each) { return std::isalnum(each) == 0; });
  return letters;
}

std::string hint_for(const std::string& name, const std::vector<std::string>& builtins) {
  constexpr std::size_t least_letters = 2;
  const std::string typed = letters_of(name.ends_with(".attn") ? name.substr(0, name.size() - 5) : name);
  std::vector<std::string> same, longer, shorter;
  for (const std::string& builtin : builtins) {
    const std::string letters = letters_of(builtin);
    if (letters == typed) same.push_back(builtin);
    if (typed.size() >= least_letters && letters.find(typed) != std::string::npos) longer.push_back(builtin);
    if (typed.find(letters) != std::string::npos) shorter.push_back(builtin);
  }
  const auto ask = [](const auto& names) { return fmt::format("; did you mean '{}'?", fmt::join(names, "' or '")); };
  if (!same.empty()) return ask(same);
  if (!longer.empty()) return ask(longer);
  if (std::string misspelt = suggestion(name, builtins); !misspelt.empty()) return misspelt;
  return shorter.empty() ? "; `attnjit specs` lists the built-in ones" : ask(shorter);
}

}  // namespace

Spec find_spec(const std::string& path_or_name, const Overrides& overrides) {
  const std::vector<std::string> builtins = Spec::builtin_names();
  const auto is_named = [&](const std::string& name) { return path_or_name == name || path_or_name == name + ".attn"; };
  std::error_code ignored;
  if (std::filesystem::status(path_or_name, ignored).type() == std::filesystem::file_type::not_found &&
      std::ranges::none_of(builtins, is_named)) {
    const bool is_path = path_or_name.find('/') != std::string::npos;
    reject("there is no file or built-in spec named '{}'{}", path_or_name,
           is_path ? "" : hint_for(path_or_name, builtins));
  }
  return Spec::load(path_or_name, overrides);
}

}  // namespace attnjit
