#include "tests/emulator/machine/block.h"

#include <cstring>

#include <fmt/format.h>

#include "tests/emulator/machine/fault.h"

namespace attnjit::emulator {

Block& Block::get() {
  static Block only;
  return only;
}

void Block::start_kernel(const HostKernel& kernel) {
  if (kernel.threads % kernel.warp_size != 0) throw Fault("the emulator runs only whole warps");
  kernel_ = &kernel;
  while (fibers_.size() < kernel.threads) {
    fibers_.emplace_back([] {
      get().kernel_->run_thread();
      get().wait({});
    });
  }
  memory.start_kernel(static_cast<int>(kernel.warp_size), kernel.most_shared_bytes);
}

void Block::run(const std::string& name) try {
  memory.start_block();
  while (true) {
    const Stop first = run_warp(0);
    for (std::size_t warp = 1; warp < kernel_->threads / kernel_->warp_size; ++warp) check_same(first, run_warp(warp));
    if (first.kind == Stop::Kind::end) return;
    if (first.orders_memory) memory.block_barrier();
  }
} catch (const Fault& fault) {
  for (Fiber& fiber : fibers_) fiber.reset();
  fault_.clear();
  throw Fault(fmt::format("{} ({}, thread {})", fault.what(), name, thread_));
}

void Block::wait(Stop stop) {
  stop_ = stop;
  fibers_[thread_].yield();
}

// The first lanes reach the next exchange before the last have read this one, so two take turns.
const void* Block::exchange(const void* value, std::size_t bytes, int site) {
  std::byte* values = exchanged_[meetings_ % 2].data();
  std::memcpy(values + lane() * bytes, value, bytes);
  wait({Stop::Kind::exchange, false, site});
  return values;
}

void Block::abandon(std::string fault) {
  fault_ = std::move(fault);
  wait({});
  std::abort();
}

Stop Block::run_warp(std::size_t warp) {
  const std::size_t lanes = kernel_->warp_size;
  for (;; ++meetings_) {
    const Stop first = run_lane(warp * lanes);
    for (std::size_t lane = 1; lane < lanes; ++lane) check_same(first, run_lane(warp * lanes + lane));
    if (first.kind == Stop::Kind::end || first.kind == Stop::Kind::block_barrier) return first;
    if (first.orders_memory) memory.warp_barrier(static_cast<int>(warp));
  }
}

Stop Block::run_lane(std::size_t thread) {
  thread_ = thread;
  fibers_[thread].resume();
  if (!fault_.empty()) throw Fault(fault_);
  return stop_;
}

void Block::check_same(const Stop& first, const Stop& other) const {
  if (first == other) return;
  const auto describe = [&](const Stop& stop) {
    return stop.kind == Stop::Kind::end ? "the end" : kernel_->describe_site(stop.site);
  };
  throw Fault(fmt::format("threads diverge: one waits at {}, and another at {}", describe(first), describe(other)));
}

}  // namespace attnjit::emulator
