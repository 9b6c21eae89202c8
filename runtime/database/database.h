#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/database/records.h"
#include "runtime/database/schema.h"
#include "runtime/database/sqlite.h"

namespace attnjit {

/// One thread's view of a tuning database. Any number of threads and processes may share the file.
class Database {
 public:
  enum class Access : std::uint8_t { read, write };

  /// Writing creates a missing file. A damaged file, another program's or a newer version's is refused, unchanged.
  Database(const std::filesystem::path& path, Access access);

  // Each replaces the record with the same key.
  void store(const Winner& winner) const;
  void store(const Trial& trial) const;
  void store_plan(const std::string& record) const;
  void store_binary(const std::string& architecture, const std::string& source, const std::string& compiler,
                    const std::string& code) const;

  std::vector<Winner> winners() const;
  std::optional<Winner> winner(const TuningKey& key) const;
  // For the same problem and phase on any device of the architecture, in any bucket.
  std::vector<Winner> related_winners(const TuningKey& key) const;
  std::vector<Trial> related_trials(const TuningKey& key) const;
  std::vector<std::string> plans() const;
  /// Throws if it is damaged.
  std::optional<std::string> binary(const std::string& architecture, const std::string& source) const;

  // Each returns how many records it removed.
  std::int64_t remove_winner(const TuningKey& key) const;
  std::int64_t remove_older_than(std::int64_t unix_seconds) const;
  std::int64_t remove_failures() const;
  std::int64_t remove_all(const schema::Table& table) const;
  /// Gives the space of removed records back.
  void compact() const { connection_.run("VACUUM"); }

  /// In the order of their keys.
  std::vector<sqlite::Values> rows(const schema::Table& table) const;
  /// Keeps whichever of `row` and the stored row with its key takes precedence.
  void merge(const schema::Table& table, const sqlite::Values& row) const { connection_.run(table.merge, row); }
  /// All that `body` writes is kept, or none of it.
  void transaction(const std::function<void()>& body) const { connection_.transaction(body); }

 private:
  bool has_schema() const;
  void check_length() const;
  void check_pages() const;
  template <class Read>
  auto select(std::string_view sql, const sqlite::Values& parameters, const Read& read) const;
  std::int64_t remove(std::string_view from, const sqlite::Values& parameters = {}) const;

  std::string name_;
  sqlite::Connection connection_;
  bool blank_ = false;
};

}  // namespace attnjit
