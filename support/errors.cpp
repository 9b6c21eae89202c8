#include "support/errors.h"

#include <cstdio>
#include <mutex>
#include <set>

#include "support/fork.h"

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
  const ForkBarrier barrier(ForkBarrier::Entry::at_once);
  const std::scoped_lock lock(warnings().mutex);
  warnings().handler.swap(handler);
}

void warn(const std::string& message) {
  const ForkBarrier barrier(ForkBarrier::Entry::at_once);
  std::unique_lock lock(warnings().mutex);
  if (!warnings().seen.insert(message).second) return;
  const auto handler = warnings().handler;
  lock.unlock();
  const ForkBarrier::Lifted lifted;
  if (handler) {
    handler(message);
  } else {
    std::fprintf(stderr, "attnjit: warning: %s\n", message.c_str());
  }
}

}  // namespace attnjit
