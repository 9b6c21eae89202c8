#pragma once

#include <string>
#include <utility>

#include <fmt/format.h>

#include "attnjit/error.h"

namespace attnjit {

/// The caller's mistake.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(ErrorKind::invalid_input, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(ErrorKind::unsupported, fmt::format(text, std::forward<Args>(args)...));
}

/// The environment's fault, or ours.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(ErrorKind::failure, fmt::format(text, std::forward<Args>(args)...));
}

/// Passes `message` to the warning handler, unless it has been passed before.
void warn(const std::string& message);

}  // namespace attnjit
