#include "cli/misspellings.h"

#include <algorithm>
#include <array>

#include "generator/language/settings.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit::cli {
namespace {

constexpr std::array<std::string_view, 8> shape_names = {"batch",    "q_len",    "kv_len",    "heads",
                                                         "kv_heads", "head_dim", "value_dim", "page_size"};

std::string hint_for(const CLI::App& command, const std::string& option, const std::string& value) {
  const auto has = [&](const char* name) { return command.get_option_no_throw(name) != nullptr; };
  std::string name = option.substr(2);
  std::ranges::replace(name, '-', '_');
  if (has("--shape") && std::ranges::count(shape_names, name) != 0)
    return fmt::format("; it is part of the shape, so write --shape {}={}", name, value);
  if (has("--define") && find_setting(name) != nullptr)
    return fmt::format("; it is a setting of the spec, so write -D {}={}", name, value);
  std::vector<std::string> known;
  for (const CLI::Option* each : command.get_options()) {
    for (const std::string& spelling : each->get_lnames()) known.push_back("--" + spelling);
  }
  if (std::string near = suggestion(option, known); !near.empty() || !has("--define")) return near;
  return fmt::format("; a spec's const takes -D {0}={1}, and its param -P {0}={1}", name, value);
}

}  // namespace

void reject_misspelt_option(const CLI::App& app, const std::vector<std::string>& arguments) {
  const CLI::App* command = &app;
  while (!command->get_subcommands().empty()) command = command->get_subcommands().front();
  if (command == &app) return;
  const std::vector<std::string> unknown = command->remaining();
  for (auto argument = arguments.begin(); argument != arguments.end(); ++argument) {
    if (!argument->starts_with("--") || *argument == "--" || std::ranges::count(unknown, *argument) == 0) continue;
    const std::size_t equals = argument->find('=');
    const std::string option = argument->substr(0, equals);
    const auto next = std::next(argument);
    std::string value = next != arguments.end() && !next->starts_with('-') ? *next : "VALUE";
    if (equals != std::string::npos) value = argument->substr(equals + 1);
    if (const std::string hint = hint_for(*command, option, value); !hint.empty())
      reject("`{}` has no option {}{}", command->get_name(), option, hint);
  }
}

}  // namespace attnjit::cli
