#include "support/errors.h"

#include <cstdio>
#include <mutex>
#include <set>

namespace attnjit {
namespace {

struct Warnings {
  std::mutex mutex;
  std::function<void(const std::string&)> handler;
  std::set<std::string> seen;
};

Warnings& warnings() {
  static Warnings instance;
  return instance;
}

}  // namespace

void set_warning_handler(std::function<void(const std::string&)> handler) {
  const std::scoped_lock lock(warnings().mutex);
  warnings().handler = std::move(handler);
}

void warn(const std::string& message) {
  std::unique_lock lock(warnings().mutex);
  if (!warnings().seen.insert(message).second) return;
  const auto handler = warnings().handler;
  lock.unlock();
  if (handler) {
    handler(message);
  } else {
    std::fprintf(stderr, "attnjit: warning: %s\n", message.c_str());
  }
}

}  // namespace attnjit
