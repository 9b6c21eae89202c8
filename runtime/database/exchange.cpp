#include "runtime/database/exchange.h"

#include "support/errors.h"
#include "support/input_file.h"
#include "support/json.h"

namespace attnjit {
namespace {

using Json = nlohmann::json;
using ColumnType = schema::Column::Type;

struct Record {
  const schema::Table* table;
  sqlite::Values row;
};

const schema::Table& text_table(const std::string& name) {
  for (const schema::Table* table : {&schema::winners(), &schema::trials(), &schema::plans()}) {
    if (table->name == name) return *table;
  }
  reject("the table must be winners, trials or plans, but is '{:.80}'", name);
}

Json to_json(const schema::Column& column, const sqlite::Value& value) {
  switch (column.type) {
    case ColumnType::integer:
      return std::get<std::int64_t>(value);
    case ColumnType::real:
      return std::get<double>(value);
    case ColumnType::json:
      return parse_json_object(std::get<std::string>(value), fmt::format("a '{}' of the database", column.name));
    default:
      return std::get<std::string>(value);
  }
}

sqlite::Value from_json(const schema::Column& column, const Json& line) {
  const auto found = line.find(column.name);
  if (found == line.end()) reject("'{}' is missing", column.name);
  const auto expect = [&](bool fits, std::string_view what) {
    if (!fits) reject("'{}' must be {}", column.name, what);
  };
  switch (column.type) {
    case ColumnType::integer:
      expect(found->is_number_integer() && found->get<std::int64_t>() >= 0, "a whole number, not negative");
      return found->get<std::int64_t>();
    case ColumnType::real:
      expect(found->is_number() && found->get<double>() >= 0, "a number, not negative");
      return found->get<double>();
    case ColumnType::json:
      expect(found->is_object(), "an object");
      return found->dump();
    default:
      expect(found->is_string(), "a string");
      return found->get<std::string>();
  }
}

Record parse_line(const std::string& text) {
  const Json line = parse_json_object(text, "the line");
  const auto version = std::get<std::int64_t>(from_json({"version", ColumnType::integer}, line));
  if (version > schema::version)
    reject("the line has version {}, but this release reads up to version {}", version, schema::version);
  Record record{&text_table(std::get<std::string>(from_json({"table"}, line))), {}};
  for (const schema::Column& column : record.table->columns) record.row.push_back(from_json(column, line));
  return record;
}

std::size_t merge_records(const std::filesystem::path& target, const std::vector<Record>& records) {
  const Database database(target, Database::Access::write);
  database.transaction([&] {
    for (const Record& record : records) database.merge(*record.table, record.row);
  });
  return records.size();
}

}  // namespace

std::string export_lines(const Database& database, const std::vector<std::string>& tables) {
  std::string text;
  for (const std::string& name : tables) {
    const schema::Table& table = text_table(name);
    for (const sqlite::Values& row : database.rows(table)) {
      text += fmt::format(R"({{"version":{},"table":"{}")", schema::version, table.name);
      for (std::size_t i = 0; i < row.size(); ++i) {
        const Json value = to_json(table.columns[i], row[i]);
        text += fmt::format(R"(,"{}":{})", table.columns[i].name,
                            value.dump(-1, ' ', false, Json::error_handler_t::replace));
      }
      text += "}\n";
    }
  }
  return text;
}

std::size_t import_lines(const std::filesystem::path& target, const std::vector<std::string>& files) {
  std::vector<Record> records;
  for (const std::string& file : files)
    read_lines(file, [&](const std::string& line, std::size_t) { records.push_back(parse_line(line)); });
  return merge_records(target, records);
}

std::size_t merge_databases(const std::filesystem::path& target, const std::vector<std::string>& sources) {
  std::vector<Record> records;
  for (const std::string& source : sources) {
    const Database database(source, Database::Access::read);
    for (const schema::Table* table : schema::tables()) {
      for (sqlite::Values& row : database.rows(*table)) records.push_back({table, std::move(row)});
    }
  }
  return merge_records(target, records);
}

}  // namespace attnjit
