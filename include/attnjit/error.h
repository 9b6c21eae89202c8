#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

namespace attnjit {

enum class ErrorKind : std::uint8_t {
  invalid_input,  ///< A wrong spec, tensor or option.
  unsupported,    ///< Valid, but beyond what this device runs.
  failure,        ///< Anything else: a missing library, a full disk, a lost device.
};

/// What the library throws. It never aborts its host.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

/// Receives problems that the library works around, such as a cache folder that cannot be written.
/// Each distinct message comes once. An empty handler restores the default, which prints to stderr.
void set_warning_handler(std::function<void(const std::string&)> handler);

}  // namespace attnjit
