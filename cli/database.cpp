// The db commands that move or change records.

#include <algorithm>
#include <ctime>

#include "cli/commands.h"
#include "runtime/database/exchange.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/files.h"
#include "tuner/upkeep.h"

namespace attnjit::cli {
namespace {

std::filesystem::path existing_database(const Options& options) {
  std::filesystem::path path = database_path(options.device_options());
  if (!exists(path)) reject("there is no database '{}'", path.string());
  return path;
}

const schema::Table* table_named(const std::string& name) {
  for (const schema::Table* table : schema::tables()) {
    if (table->name == name) return table;
  }
  reject("the table must be winners, trials, plans or binaries, but is '{}'", name);
}

}  // namespace

void merge_into_database(const Options& options) {
  const std::filesystem::path path = database_path(options.device_options());
  fmt::print("merged {} records into '{}'\n", merge_databases(path, options.files), path.string());
}

void import_into_database(const Options& options) {
  const std::filesystem::path path = database_path(options.device_options());
  fmt::print("imported {} records into '{}'\n", import_lines(path, options.files), path.string());
}

void export_database(const Options& options) {
  const std::filesystem::path path = existing_database(options);
  if (std::error_code ignored; equivalent(path, options.output, ignored))
    reject("cannot write '{}': it is the database itself", options.output);
  const std::string text =
      export_lines(Database(path, Database::Access::read),
                   options.tables.empty() ? std::vector<std::string>{"winners", "plans"} : options.tables);
  if (options.output.empty()) {
    fmt::print("{}", text);
  } else {
    write_file(options.output, {text});
  }
}

void prune_database(const Options& options) {
  std::vector<const schema::Table*> cleared;
  for (const std::string& name : options.tables) cleared.push_back(table_named(name));
  const auto now = static_cast<double>(std::time(nullptr));
  const double oldest = options.older_than.empty() ? 0 : std::max(now - parse_duration(options.older_than), 0.0);
  const Database database(existing_database(options), Database::Access::write);
  std::int64_t removed = remove_illegal_winners(options.open_device());
  database.transaction([&] {
    removed += database.remove_older_than(static_cast<std::int64_t>(oldest));
    if (options.failures) removed += database.remove_failures();
    for (const schema::Table* table : cleared) removed += database.remove_all(*table);
  });
  database.compact();
  fmt::print("removed {} records\n", removed);
}

void pack_database(const Options& options) {
  const Device device = options.open_device();
  const Target& target = device.state()->backend->target();
  std::vector<PlanRecord> logged;
  if (options.workload.empty()) {
    existing_database(options);
  } else {
    logged = read_plan_log(options.workload, target.row_alignment);
  }
  const Packed packed = pack(device, logged);
  fmt::print("packed {} kernels ({} KiB) of {} plans for {}\n", packed.kernels, packed.bytes / 1024, packed.plans,
             target.architecture);
}

}  // namespace attnjit::cli
