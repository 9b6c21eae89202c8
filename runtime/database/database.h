#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "attnjit/plan.h"
#include "generator/kernel/family.h"
#include "runtime/database/sqlite.h"

namespace attnjit {

/// What was tuned, and where.
struct TuningKey {
  static TuningKey of(const Request& request, const Sizes& sizes);

  std::string meaning;
  std::string dims;
  std::string phase;
  std::string architecture;
  std::string device;
  std::int64_t workers = 0;
  Sizes bucket;  ///< Each size, rounded up to a power of two.
};

struct Winner {
  TuningKey key;
  std::string family;
  std::string config;
  double ms = 0;
  double default_ms = 0;      ///< Of the cost model's choice, in the same run.
  std::string spec;           ///< Its name, for people to read.
  std::int64_t tuned_at = 0;  ///< In Unix seconds.
};

/// A tuning database. docs/tuning.md describes its schema.
class Database {
 public:
  enum class Access : std::uint8_t { read, write };
  static constexpr std::int64_t version = 1;

  /// Writing creates a missing file. Another program's file, or a newer version's, is refused and left unchanged.
  Database(const std::filesystem::path& path, Access access);

  /// Replaces the winner with the same key.
  void store(const Winner& winner) const;
  std::vector<Winner> winners() const;
  /// The winners for the same problem and phase on any device of the architecture, in any bucket.
  std::vector<Winner> related(const TuningKey& key) const;

 private:
  bool has_schema() const;
  std::vector<Winner> select(std::string_view condition, std::initializer_list<sqlite::Parameter> parameters) const;

  std::string name_;
  sqlite::Connection connection_;
  bool blank_ = false;
};

}  // namespace attnjit
