#include "runtime/database/sqlite.h"

#include <sqlite3.h>

#include "support/errors.h"

namespace attnjit::sqlite {
namespace {

// A reader can do without the file, but a writer would lose its results.
constexpr int reader_wait_ms = 10'000;
constexpr int writer_wait_ms = 120'000;

int bind_parameter(sqlite3_stmt* statement, int position, const Value& parameter) {
  if (const auto* integer = std::get_if<std::int64_t>(&parameter))
    return sqlite3_bind_int64(statement, position, *integer);
  if (const auto* real = std::get_if<double>(&parameter)) return sqlite3_bind_double(statement, position, *real);
  const auto& text = std::get<std::string>(parameter);
  return sqlite3_bind_text64(statement, position, text.data(), text.size(), SQLITE_STATIC, SQLITE_UTF8);
}

}  // namespace

std::int64_t Row::integer() { return sqlite3_column_int64(statement_, column_++); }
double Row::real() { return sqlite3_column_double(statement_, column_++); }

std::string Row::text() {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column_));
  const int size = sqlite3_column_bytes(statement_, column_++);
  return size == 0 ? std::string() : std::string(bytes, static_cast<std::size_t>(size));
}

Connection::Connection(const std::filesystem::path& path, bool writer) : name_(path.string()) {
  sqlite3* handle = nullptr;
  // Readers ask to write as well: only so can they roll back what a killed writer left. A protected file still opens.
  // The absolute path keeps SQLite from reading a name such as ":memory:" as anything but a file.
  const int status = sqlite3_open_v2(absolute(path).c_str(), &handle,
                                     SQLITE_OPEN_READWRITE | (writer ? SQLITE_OPEN_CREATE : 0), nullptr);
  handle_.reset(handle, sqlite3_close);
  check(status);
  check(sqlite3_busy_timeout(handle, writer ? writer_wait_ms : reader_wait_ms));
}

void Connection::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) return;
  const bool damaged = status == SQLITE_NOTADB || status == SQLITE_CORRUPT;
  throw Error(damaged ? ErrorKind::invalid_input : ErrorKind::failure,
              fmt::format("cannot use the database '{}': {}", name_, sqlite3_errmsg(handle_.get())));
}

void Connection::run(std::string_view sql, const Values& parameters, const std::function<void(Row&)>& on_row) const {
  sqlite3_stmt* prepared = nullptr;
  check(sqlite3_prepare_v2(handle_.get(), sql.data(), static_cast<int>(sql.size()), &prepared, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
  int position = 0;
  for (const Value& parameter : parameters) check(bind_parameter(prepared, ++position, parameter));
  int status = sqlite3_step(prepared);
  for (; status == SQLITE_ROW; status = sqlite3_step(prepared)) {
    Row row(prepared);
    if (on_row) on_row(row);
  }
  check(status);
}

std::int64_t Connection::integer(std::string_view sql) const {
  std::int64_t value = 0;
  run(sql, {}, [&](Row& row) { value = row.integer(); });
  return value;
}

void Connection::within(std::string_view begin, const std::function<void()>& body) const {
  run(begin);
  try {
    body();
    run("COMMIT");
  } catch (...) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

}  // namespace attnjit::sqlite
