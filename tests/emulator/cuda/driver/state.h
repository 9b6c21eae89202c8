#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

// The entry points are the only symbols that the library shows.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "machine/global_memory.h"
#include "ptx/program.h"

namespace attnjit::emulator {

/// Ends a driver call with an error code.
struct Refusal {
  CUresult code;
};

inline void require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Refusal{code};
}

/// Also prints the reason, for errors whose code alone would leave a kernel's author guessing.
[[noreturn]] void refuse(CUresult code, const std::string& reason);

inline constexpr int default_shared_limit = 48 * 1024;

struct Device {
  const char* name;
  int sm;
  int shared_per_block;
  int shared_per_multiprocessor;
  int l2_bytes;
  int multiprocessors = 4;
};

struct Kernel {
  std::shared_ptr<const Program> program;
  int dynamic_shared_limit = 0;
};

struct Module {
  std::unordered_map<std::string, CUfunction> kernels;
  std::vector<std::uint64_t> allocations;
};

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
  std::optional<Graph> capture;
  bool invalidated = false;
  bool relaxed = false;   ///< Its capture allows allocation and loading.
  bool blocking = false;  ///< It synchronises with the legacy stream.
};

struct Event {
  std::optional<std::chrono::steady_clock::time_point> time;
  bool timed = true;
  bool captured = false;
};

/// Objects behind opaque handles. A handle is a number that is never used twice, so a stale one is always noticed.
template <class Handle, class Object>
struct Handles {
  Handle add(Object object) {
    static std::uintptr_t last = 0x1000;
    return objects.emplace(reinterpret_cast<Handle>(last += 16), std::move(object)).first->first;
  }

  Object& at(Handle handle) {
    require(objects.contains(handle), CUDA_ERROR_INVALID_HANDLE);
    return objects.at(handle);
  }

  void remove(Handle handle) { require(objects.erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE); }

  std::unordered_map<Handle, Object> objects;
};

/// The primary context, which is the only one. Work runs as soon as it is submitted.
struct Context {
  /// Runs `work`, or records it if the stream is being captured.
  void submit(CUstream handle, const Work& work);
  /// Null for the default streams.
  Stream* stream(CUstream handle);
  /// Invalidates the captures in progress, if there are any, and fails.
  void forbid_capture(bool even_if_relaxed = false);

  int references = 0;
  CUresult sticky_error = CUDA_SUCCESS;
  GlobalMemory memory;
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Kernel> kernels;
  Handles<CUstream, Stream> streams;
  Handles<CUevent, Event> events;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphExec, Graph> executables;
};

struct Driver {
  std::optional<Device> device;
  std::optional<Context> context;
  int global_race_allowances = 0;
};

Driver& driver();
/// How many times the calling thread has pushed the context.
int& context_depth();
/// Of the calling thread.
CUstreamCaptureMode& capture_mode();

/// Each runs the body of an entry point under one lock, after the checks that it names, and lets no exception out.
CUresult guarded(const std::function<void()>& body);
CUresult initialised(const std::function<void()>& body);
CUresult in_context(const std::function<void(Context&)>& body);

/// The value of an environment variable, which must lie in the range.
int setting(const char* variable, int fallback, int lowest, int highest);

template <class T, class Value>
void deliver(T* target, const Value& value) {
  require(target != nullptr);
  *target = value;
}

}  // namespace attnjit::emulator
