#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

struct Definition;

/// Replacements for consts and settings, each value in the language's own syntax: `{{"window", "1024"}}`.
using Overrides = std::map<std::string, std::string>;

/// A checked attention variant. Immutable, and cheap to copy.
class Spec {
 public:
  /// `name` stands for the file in diagnostics.
  static Spec parse(std::string_view text, const Overrides& overrides = {}, const std::string& name = "<spec>");
  /// Reads a file or, if there is none of that name, the built-in spec.
  static Spec load(const std::string& path_or_name, const Overrides& overrides = {});
  static std::vector<std::string> builtin_names();

  const std::string& name() const;
  /// Opaque outside the library.
  const std::shared_ptr<const Definition>& definition() const { return definition_; }

 private:
  explicit Spec(std::shared_ptr<const Definition> definition);
  std::shared_ptr<const Definition> definition_;
};

}  // namespace attnjit
