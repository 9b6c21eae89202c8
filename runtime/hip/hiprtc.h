#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "support/shared_library.h"

namespace attnjit::hip {

/// AMD's run-time compiler, for one architecture. It needs no GPU. Thread-safe.
class Hiprtc {
 public:
  enum class Output : std::uint8_t { code_object, bitcode };  ///< The latter has line tables.

  /// $ATTNJIT_HIPRTC, or else the first of `rocm_paths`, starting in `folder`. Fails if it does not know
  /// the architecture.
  explicit Hiprtc(std::string architecture, const std::filesystem::path& folder = {});

  /// The version, and the options that `compile` passes.
  std::string describe(Output output) const;
  std::string compile(const std::string& source, Output output = Output::code_object) const;

 private:
  std::vector<std::string> options(Output output) const;
  void require_architecture() const;
  std::string ask_version() const;

  SharedLibrary library_;
  std::string architecture_;
  std::string version_;
};

}  // namespace attnjit::hip
