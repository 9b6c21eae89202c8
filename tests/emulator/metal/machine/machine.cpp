#include "machine/machine.h"

#include <mutex>

#include <cxxabi.h>
#include <dlfcn.h>

#include "include/emulator.h"
#include "support/errors.h"
#include "support/text.h"
#include "tests/emulator/machine/block.h"

namespace attnjit::metal_emulator {
namespace {

using emulator::Block;
using emulator::Stop;

std::string function_at(const void* code) {
  Dl_info info{};
  if (dladdr(code, &info) == 0 || info.dli_sname == nullptr) return "a kernel";
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr),
                                                    free);
  const std::string signature = name ? name.get() : info.dli_sname;
  return signature.substr(0, signature.find_first_of("(<"));
}

/// Of the dispatch that is running.
struct {
  const Dispatch* dispatch = nullptr;
  std::size_t threadgroup = 0;
  int layout = 0;
} running;

[[noreturn]] void abandon(std::string_view message, const void* code) {
  Block::get().abandon(fmt::format("{}, in {}", message, function_at(code)));
}

const char* check_device_access(std::uintptr_t address, std::size_t bytes, bool is_store) {
  const char* problem = "an access outside the buffers that the encoder uses";
  for (const Resident& buffer : running.dispatch->residents) {
    if (address < buffer.begin || address >= buffer.end || bytes > buffer.end - address) continue;
    if (buffer.is_writable || !is_store) return nullptr;
    problem = "a store to a buffer that the encoder only reads";
  }
  return problem;
}

}  // namespace

void run(const Entry& entry, const Dispatch& dispatch) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  running = {&dispatch, 0, std::stoi(environment("ATTNJIT_EMULATE_LAYOUT").value_or("0"))};
  const emulator::HostKernel kernel = {
      .threads = dispatch.threads,
      .warp_size = 32,
      .most_shared_bytes = 32 * 1024,
      .run_thread = [&] { reinterpret_cast<void (*)(const void*)>(entry.address)(dispatch.arguments.data()); },
      .describe_site = [](int site) { return fmt::format("line {}", site & 0xfffff); }};
  Block::get().start_kernel(kernel);
  for (; running.threadgroup < dispatch.threadgroups; ++running.threadgroup)
    Block::get().run(fmt::format("threadgroup {}", running.threadgroup));
}

extern "C" {

void emulator_fault(const char* message) { abandon(message, __builtin_return_address(0)); }

void emulator_access(unsigned long address, int space, int bytes, int alignment, int is_store) {
  const auto size = static_cast<std::size_t>(bytes);
  const auto use = is_store != 0 ? emulator::Use::store : emulator::Use::load;
  const char* problem = space == 1
                            ? check_device_access(address, size, is_store != 0)
                            : Block::get().memory.access(static_cast<int>(Block::get().thread()), address, size, use);
  if ((address & static_cast<unsigned long>(alignment - 1)) != 0) problem = "a misaligned access";
  if (problem != nullptr) abandon(problem, __builtin_return_address(0));
}

void* emulator_threadgroup_variable(int site, int bytes) {
  std::string problem;
  try {
    return Block::get().memory.variable(site, static_cast<std::size_t>(bytes));
  } catch (const Fault& fault) {
    problem = fault.what();
  }
  abandon(problem, __builtin_return_address(0));
}

void emulator_barrier(bool whole_threadgroup, bool orders_threadgroup_memory, int site) {
  Block::get().wait(
      {whole_threadgroup ? Stop::Kind::block_barrier : Stop::Kind::warp_barrier, orders_threadgroup_memory, site});
}

const void* emulator_exchange(const void* value, int bytes, int site) {
  return Block::get().exchange(value, static_cast<std::size_t>(bytes), site);
}

float* emulator_scratch(int floats) {
  constexpr int most_floats = 1 << 18;
  if (floats > most_floats) emulator_fault("a matmul2d is too large for the emulator");
  static std::vector<float> scratch(most_floats);
  return scratch.data();
}

int emulator_layout() { return running.layout; }
int emulator_lane() { return static_cast<int>(Block::get().lane()); }
unsigned emulator_threadgroup_position_in_grid() { return static_cast<unsigned>(running.threadgroup); }
unsigned emulator_simdgroup_index_in_threadgroup() { return static_cast<unsigned>(Block::get().warp()); }
unsigned emulator_thread_index_in_simdgroup() { return static_cast<unsigned>(Block::get().lane()); }
}

}  // namespace attnjit::metal_emulator
