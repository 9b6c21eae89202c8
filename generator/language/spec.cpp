#include "attnjit/spec.h"

#include <filesystem>

#include "generator/language/checker.h"
#include "support/embedded.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/fork.h"
#include "support/text.h"

namespace attnjit {
namespace {

std::string stem_of(const EmbeddedFile& file) { return std::filesystem::path(file.name).stem().string(); }

}  // namespace

Spec::Spec(std::shared_ptr<const Definition> definition) : definition_(std::move(definition)) {}

Spec Spec::parse(std::string_view text, const Overrides& overrides, const std::string& name) {
  const ForkBarrier barrier;
  return Spec(check_spec(name, text, overrides));
}

Spec Spec::load(const std::string& path_or_name, const Overrides& overrides) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path_or_name, ignored);
  if (!exists(status) || is_directory(status)) {
    for (const EmbeddedFile& file : embedded_specs()) {
      if (path_or_name == stem_of(file) || path_or_name == file.name) return parse(file.text, overrides, stem_of(file));
    }
  }
  if (status.type() == std::filesystem::file_type::not_found) {
    reject("there is no file or built-in spec named '{}'{}", path_or_name, suggestion(path_or_name, builtin_names()));
  }
  return parse(read_file(path_or_name, max_source_bytes + 1), overrides, path_or_name);
}

std::vector<std::string> Spec::builtin_names() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : embedded_specs()) names.push_back(stem_of(file));
  return names;
}

const std::string& Spec::name() const { return definition_->name(); }

}  // namespace attnjit
