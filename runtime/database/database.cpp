#include "runtime/database/database.h"

#include <algorithm>
#include <bit>

#include "generator/problem/identity.h"
#include "support/errors.h"

namespace attnjit {
namespace {

constexpr std::int64_t application_id = 0x61746a74;  // "atjt"

constexpr std::string_view create_winners = R"(CREATE TABLE winners (
  meaning TEXT NOT NULL, dims TEXT NOT NULL, phase TEXT NOT NULL,
  architecture TEXT NOT NULL, device TEXT NOT NULL, workers INTEGER NOT NULL,
  batch INTEGER NOT NULL, query_tokens INTEGER NOT NULL, kv_len INTEGER NOT NULL,
  family TEXT NOT NULL, config TEXT NOT NULL, ms REAL NOT NULL, default_ms REAL NOT NULL,
  spec TEXT NOT NULL, tuned_at INTEGER NOT NULL,
  PRIMARY KEY (meaning, dims, phase, architecture, device, workers, batch, query_tokens, kv_len)
) WITHOUT ROWID)";

std::int64_t bucket_of(std::int64_t size) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
}

const std::filesystem::path& prepared(const std::filesystem::path& path, Database::Access access) {
  std::error_code ignored;  // Opening the file will say what is wrong.
  if (access == Database::Access::write) create_directories(path.parent_path(), ignored);
  return path;
}

}  // namespace

TuningKey TuningKey::of(const Request& request, const Sizes& sizes) {
  return {meaning_of(request.problem),
          dims_of(request.problem),
          std::string(name_of(request.phase)),
          request.target.architecture,
          request.target.name,
          request.target.workers,
          {bucket_of(sizes.batch), bucket_of(sizes.query_tokens), bucket_of(sizes.kv_len)}};
}

// The default rollback journal stays: WAL needs shared memory, which network file systems lack.
Database::Database(const std::filesystem::path& path, Access access)
    : name_(path.string()), connection_(prepared(path, access), access == Access::write) {
  if (access == Access::read) {
    blank_ = !has_schema();
    return;
  }
  connection_.transaction([&] {
    if (has_schema()) return;
    connection_.run(create_winners);
    connection_.run(fmt::format("PRAGMA application_id = {}", application_id));
    connection_.run(fmt::format("PRAGMA user_version = {}", version));
  });
}

bool Database::has_schema() const {
  if (connection_.integer("SELECT count(*) FROM sqlite_master") == 0) return false;
  if (connection_.integer("PRAGMA application_id") != application_id)
    reject("'{}' is not a tuning database of attnjit", name_);
  const std::int64_t found = connection_.integer("PRAGMA user_version");
  if (found > version)
    reject("the database '{}' has version {}, but this release reads up to version {}", name_, found, version);
  return true;
}

void Database::store(const Winner& winner) const {
  const TuningKey& key = winner.key;
  connection_.run("INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                  {key.meaning, key.dims, key.phase, key.architecture, key.device, key.workers, key.bucket.batch,
                   key.bucket.query_tokens, key.bucket.kv_len, winner.family, winner.config, winner.ms,
                   winner.default_ms, winner.spec, winner.tuned_at});
}

std::vector<Winner> Database::winners() const {
  return select("ORDER BY spec, dims, phase, device, workers, batch, query_tokens, kv_len", {});
}

std::vector<Winner> Database::related(const TuningKey& key) const {
  return select("WHERE meaning = ? AND dims = ? AND phase = ? AND architecture = ?",
                {key.meaning, key.dims, key.phase, key.architecture});
}

std::vector<Winner> Database::select(std::string_view condition,
                                     std::initializer_list<sqlite::Parameter> parameters) const {
  std::vector<Winner> found;
  if (blank_) return found;
  connection_.run(fmt::format("SELECT * FROM winners {}", condition), parameters, [&](sqlite::Row& row) {
    found.push_back({{row.text(),
                      row.text(),
                      row.text(),
                      row.text(),
                      row.text(),
                      row.integer(),
                      {row.integer(), row.integer(), row.integer()}},
                     row.text(),
                     row.text(),
                     row.real(),
                     row.real(),
                     row.text(),
                     row.integer()});
  });
  return found;
}

}  // namespace attnjit
