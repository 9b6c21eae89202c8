// The entry points of libamdhip64 that attnjit and its tests call.

#include <algorithm>
#include <chrono>
#include <cstring>

#include <fmt/format.h>
#include <sys/mman.h>

#include "runtime/hip/runtime.h"
#include "support/text.h"
#include "tests/emulator/hip/state.h"

namespace attnjit::hip_emulator {
namespace {

constexpr int multiprocessors = 4;

struct Module {
  Kernel kernel;
  int device;
};

using Event = std::chrono::steady_clock::time_point;

template <class T>
int fill(void* target, T value, std::size_t count, const Stream* stream) {
  return Runtime::serve([&](Runtime& runtime) {
    runtime.require_allocated(target, count * sizeof(T));
    runtime.enqueue(stream, [=] { std::fill_n(static_cast<T*>(target), count, value); });
  });
}

int copy(void* target, const void* source, const void* on_device, std::size_t bytes, const Stream* stream) {
  return Runtime::serve([&](Runtime& runtime) {
    runtime.require_allocated(on_device, bytes);
    runtime.enqueue(stream, [=] { std::copy_n(static_cast<const char*>(source), bytes, static_cast<char*>(target)); });
  });
}

template <class T>
int destroy(const T* object) {
  return Runtime::serve([&](Runtime&) { delete object; });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int hipInit(unsigned /*flags*/) {
  return Runtime::serve([](Runtime&) {});
}
int hipDriverGetVersion(int* version) {
  return Runtime::serve(
      [&](Runtime&) { *version = std::stoi(environment("ATTNJIT_EMULATE_VERSION").value_or("70000000")); });
}
int hipGetLastError() { return std::exchange(Runtime::thread().last_error, success); }
const char* hipGetErrorName(int /*status*/) { return "an error of the emulator"; }
const char* hipGetErrorString(int /*status*/) { return Runtime::thread().reason.c_str(); }

// Devices.

int hipGetDeviceCount(int* count) {
  return Runtime::serve([&](const Runtime& runtime) { *count = runtime.count_gpus(); });
}
int hipGetDevice(int* device) {
  return Runtime::serve([&](Runtime&) { *device = Runtime::thread().device; });
}
int hipSetDevice(int device) {
  return Runtime::serve([&](const Runtime& runtime) {
    runtime.gpu(device);
    Runtime::thread().device = device;
  });
}
int hipGetDevicePropertiesR0600(hip::Runtime::Properties* properties, int device) {
  return Runtime::serve([&](const Runtime& runtime) {
    const Gpu& gpu = runtime.gpu(device);
    *properties = {};
    fmt::format_to(properties->name.data(), "attnjit emulator {}", gpu.architecture);
    fmt::format_to(properties->architecture.data(), "{}{}", gpu.architecture, gpu.is_gfx9() ? ":sramecc+:xnack-" : "");
    properties->shared_bytes = static_cast<std::size_t>(gpu.shared_bytes());
    properties->multiprocessors = multiprocessors;
  });
}
int hipDeviceSynchronize() {
  return Runtime::serve([](Runtime& runtime) { runtime.forbid_capture(); });
}

// Memory.

int hipMalloc(void** pointer, std::size_t bytes) {
  return Runtime::serve([&](Runtime& runtime) {
    constexpr std::size_t most_poisoned_bytes = 1 << 26;  // Larger ones may stay mostly untouched.
    runtime.forbid_capture(true);
    *pointer = nullptr;
    if (bytes == 0) return;
    // A page more keeps the next allocation apart.
    void* memory =
        mmap(nullptr, bytes + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw Refusal(out_of_memory, "out of memory");
    if (bytes <= most_poisoned_bytes) std::memset(memory, 0xff, bytes);
    runtime.allocations[address_of(memory)] = address_of(memory) + bytes;
    *pointer = memory;
  });
}
int hipFree(void* pointer) {
  return Runtime::serve([&](Runtime& runtime) {
    runtime.forbid_capture(true);
    if (pointer == nullptr) return;
    const auto allocation = runtime.allocations.extract(address_of(pointer));
    if (!allocation) throw Refusal(invalid_value, "that is no allocation");
    munmap(pointer, allocation.mapped() - allocation.key() + 4096);
  });
}
int hipMemcpyHtoD(void* target, const void* host, std::size_t bytes) {
  return copy(target, host, target, bytes, nullptr);
}
int hipMemcpyDtoH(void* host, const void* source, std::size_t bytes) {
  return copy(host, source, source, bytes, nullptr);
}
int hipMemcpyHtoDAsync(void* target, const void* host, std::size_t bytes, const Stream* stream) {
  return copy(target, host, target, bytes, stream);
}
int hipMemcpyDtoHAsync(void* host, const void* source, std::size_t bytes, const Stream* stream) {
  return copy(host, source, source, bytes, stream);
}
int hipMemsetD8Async(void* target, unsigned char value, std::size_t count, const Stream* stream) {
  return fill(target, value, count, stream);
}
int hipMemsetD32Async(void* target, int value, std::size_t count, const Stream* stream) {
  return fill(target, value, count, stream);
}

// Modules.

int hipModuleLoadData(Module** module, const char* image) {
  return Runtime::serve([&](const Runtime& runtime) {
    Module loaded = {load_kernel(image), Runtime::thread().device};
    const std::string& architecture = loaded.kernel.architecture;
    if (!architecture.empty() && architecture != runtime.gpu(loaded.device).architecture)
      throw Refusal(no_binary_for_gpu, "the module is for " + architecture);
    *module = new Module(std::move(loaded));
  });
}
int hipModuleUnload(const Module* module) { return destroy(module); }
int hipModuleGetFunction(const Module** function, const Module* module, const char* name) {
  return Runtime::serve([&](Runtime&) {
    if (module->kernel.name != name) throw Refusal(not_found, "the module's kernel is " + module->kernel.name);
    *function = module;
  });
}
int hipModuleLaunchKernel(const Module* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned threads,
                          unsigned threads_y, unsigned threads_z, unsigned shared_bytes, const Stream* stream,
                          const void* const* parameters, const void* const* extra) {
  return Runtime::serve([&](Runtime& runtime) {
    const Kernel& kernel = function->kernel;
    if (runtime.device_of(stream) != function->device) throw Refusal(invalid_device, "the kernel is another device's");
    if (threads_y != 1 || threads_z != 1 || extra != nullptr)
      throw Refusal(invalid_value, "the emulator lacks that form");
    if (threads < kernel.least_threads || threads > kernel.most_threads || grid_x == 0 ||
        std::uint64_t{grid_x} * threads > UINT32_MAX) {
      throw Refusal(invalid_configuration, "the kernel or HIP allows no such grid or block");
    }
    if (const auto most = environment("ATTNJIT_EMULATE_BLOCKS")) grid_x = std::min<unsigned>(grid_x, std::stoi(*most));
    Dispatch dispatch = {&kernel, &runtime.gpu(function->device), {grid_x, grid_y, grid_z}, threads, shared_bytes, {}};
    for (const auto& [offset, bytes] : kernel.parameters) {
      dispatch.parameters.resize((offset + bytes + 7) / 8);
      std::memcpy(reinterpret_cast<char*>(dispatch.parameters.data()) + offset, *parameters++, bytes);
    }
    runtime.enqueue(stream, [dispatch, &runtime] { run(dispatch, runtime.allocations); });
  });
}

// Streams and events.

int hipStreamCreateWithFlags(Stream** stream, unsigned /*flags*/) {
  return Runtime::serve([&](Runtime& runtime) { *stream = runtime.create_stream(); });
}
int hipStreamDestroy(const Stream* stream) {
  return Runtime::serve([&](Runtime& runtime) { runtime.destroy(stream); });
}
int hipStreamSynchronize(const Stream* stream) {
  return Runtime::serve([&](Runtime& runtime) {
    if (stream == nullptr || runtime.stream(stream).captured) runtime.forbid_capture();
  });
}
int hipEventCreateWithFlags(Event** event, unsigned /*flags*/) {
  return Runtime::serve([&](Runtime&) { *event = new Event; });
}
int hipEventDestroy(const Event* event) { return destroy(event); }
int hipEventRecord(Event* event, const Stream* stream) {
  return Runtime::serve([&](Runtime& runtime) { runtime.enqueue(stream, [event] { *event = Event::clock::now(); }); });
}
int hipEventSynchronize(const Event* /*event*/) {
  return Runtime::serve([](Runtime& runtime) { runtime.forbid_capture(true); });
}
int hipEventElapsedTime(float* ms, const Event* start, const Event* end) {
  return Runtime::serve([&](Runtime&) { *ms = std::chrono::duration<float, std::milli>(*end - *start).count(); });
}

// Graphs. Every capture is of the strictest kind: global, and on a stream that the default one waits for.

int hipThreadExchangeStreamCaptureMode(int* mode) {
  return Runtime::serve([&](Runtime&) { std::swap(*mode, Runtime::thread().capture_mode); });
}
int hipStreamIsCapturing(const Stream* stream, int* status) {
  return Runtime::serve(
      [&](Runtime& runtime) { *status = stream != nullptr && runtime.stream(stream).captured ? 1 : 0; });
}
int hipStreamBeginCapture(const Stream* stream, int /*mode*/) {
  return Runtime::serve([&](Runtime& runtime) { runtime.stream(stream).captured.emplace(); });
}
int hipStreamEndCapture(const Stream* handle, Graph** graph) {
  return Runtime::serve([&](Runtime& runtime) {
    Stream& stream = runtime.stream(handle);
    const std::optional<Graph> captured = std::exchange(stream.captured, std::nullopt);
    if (std::exchange(stream.is_invalidated, false) || !captured)
      throw Refusal(capture_invalidated, "the capture was spoilt");
    *graph = new Graph(*captured);
  });
}
int hipGraphInstantiateWithFlags(Graph** executable, const Graph* graph, unsigned long long /*flags*/) {
  return Runtime::serve([&](Runtime&) { *executable = new Graph(*graph); });
}
int hipGraphLaunch(const Graph* executable, const Stream* stream) {
  return Runtime::serve([&](Runtime& runtime) {
    for (const auto& work : *executable) runtime.enqueue(stream, work);
  });
}
int hipGraphDestroy(const Graph* graph) { return destroy(graph); }
int hipGraphExecDestroy(const Graph* executable) { return destroy(executable); }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace attnjit::hip_emulator
