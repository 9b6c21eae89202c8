#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace attnjit::sqlite {

using Parameter = std::variant<std::int64_t, double, std::string_view>;

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  // Each call reads the next column.
  std::int64_t integer();
  double real();
  std::string text();

 private:
  sqlite3_stmt* statement_;
  int column_ = 0;
};

/// One thread's connection. Failures are thrown with the file's name.
class Connection {
 public:
  Connection(const std::filesystem::path& path, bool create);

  /// Runs one statement. Values travel only as parameters, never as SQL.
  void run(std::string_view sql, std::initializer_list<Parameter> parameters = {},
           const std::function<void(Row&)>& on_row = {}) const;
  std::int64_t integer(std::string_view sql) const;
  /// Takes the write lock first, and rolls back if `body` throws.
  void transaction(const std::function<void()>& body) const;

 private:
  void check(int status) const;

  std::string name_;
  std::shared_ptr<sqlite3> handle_;
};

}  // namespace attnjit::sqlite
