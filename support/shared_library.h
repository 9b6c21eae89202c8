#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace attnjit {

/// A library loaded on first use. It is never unloaded: its threads and exit handlers may outlive any owner.
class SharedLibrary {
 public:
  /// Loads the first of `candidates` that opens, or throws a message that starts with `description`.
  SharedLibrary(std::string description, const std::vector<std::string>& candidates);

  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  /// In it, or in a library that it needs.
  bool has(const char* name) const;
  /// The file that defines such a symbol.
  std::filesystem::path file_of(const char* name) const;

 private:
  void* symbol(const char* name) const;

  std::string description_;
  void* handle_ = nullptr;
};

}  // namespace attnjit
