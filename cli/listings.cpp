// The commands that list what there is: devices, specs and db list.

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "runtime/database/database.h"
#include "runtime/device_state.h"
#include "support/errors.h"

namespace attnjit::cli {
namespace {

using Json = nlohmann::ordered_json;

void print_json(const Json& value) { fmt::print("{}\n", value.dump(-1, ' ', false, Json::error_handler_t::replace)); }

}  // namespace

void list_devices(const Options& options) {
  Json all = Json::array();
  for (const DeviceInfo& device : Device::list()) {
    all.push_back({{"id", device.id}, {"name", device.name}, {"architecture", device.architecture}});
    if (!options.json) fmt::print("{:<8}{:<8}{}\n", device.id, device.architecture, device.name);
  }
  if (options.json) print_json(all);
}

void list_specs(const Options& /*options*/) {
  for (const std::string& name : Spec::builtin_names()) {
    const Spec spec = Spec::load(name);
    const std::string& text = spec.definition()->sources.front().text;
    fmt::print("{:<21}{}\n", name, text.substr(2, text.find('\n') - 2));  // Each starts with a comment.
  }
}

void list_database(const Options& options) {
  const std::filesystem::path path = database_path(options.device_options());
  if (!options.database.empty() && !exists(path)) reject("there is no database '{}'", path.string());
  const std::vector<Winner> winners =
      exists(path) ? Database(path, Database::Access::read).winners() : std::vector<Winner>();
  Json all = Json::array();
  for (const Winner& winner : winners) {
    const TuningKey& key = winner.key;
    all.push_back({{"spec", winner.spec},
                   {"dims", key.dims},
                   {"phase", key.phase},
                   {"device", key.device},
                   {"workers", key.workers},
                   {"batch", key.bucket.batch},
                   {"query_tokens", key.bucket.query_tokens},
                   {"kv_len", key.bucket.kv_len},
                   {"family", winner.family},
                   {"config", winner.config},
                   {"ms", winner.ms},
                   {"default_ms", winner.default_ms}});
    if (options.json) continue;
    fmt::print("{} ({}) up to batch={},q_len={},kv_len={} on {} x{}: {} {}, {:.4g} ms ({:.2f}x the default)\n",
               winner.spec, key.dims, key.bucket.batch, key.bucket.query_tokens, key.bucket.kv_len, key.device,
               key.workers, winner.family, winner.config, winner.ms, winner.default_ms / winner.ms);
  }
  if (options.json) print_json(all);
  if (winners.empty()) fmt::print(stderr, "no records in '{}'\n", path.string());
}

}  // namespace attnjit::cli
