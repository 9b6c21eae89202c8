// Entry points for memory, streams, events and graphs.

#include <algorithm>
#include <cstring>
#include <utility>

#include "driver/state.h"

using namespace attnjit::emulator;

namespace {

std::byte* device_range(Context& context, CUdeviceptr address, std::size_t bytes) {
  std::byte* const place = context.memory.find(address, bytes);
  require(place != nullptr);
  return place;
}

CUresult copy(const void* host, std::size_t bytes, CUstream stream, const std::function<void(Context&)>& move_bytes) {
  return in_context([&](Context& context) {
    if (bytes == 0) return;
    require(host != nullptr);
    context.submit(stream, [move_bytes, &context] { move_bytes(context); });
  });
}

const Event& uncaptured_event(Context& context, CUevent handle) {
  const Event& event = context.events.at(handle);
  require(!event.captured, CUDA_ERROR_CAPTURED_EVENT);
  return event;
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return in_context([&](Context& context) {
    require(address != nullptr && bytes > 0);
    context.forbid_capture();
    require(bytes <= GlobalMemory::capacity, CUDA_ERROR_OUT_OF_MEMORY);
    *address = context.memory.allocate(bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&](Context& context) {
    context.forbid_capture();
    require(address == 0 || context.memory.free(address));
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, std::size_t bytes, CUstream stream) {
  return copy(source, bytes, stream,
              [=](Context& context) { std::memcpy(device_range(context, target, bytes), source, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, std::size_t bytes, CUstream stream) {
  return copy(target, bytes, stream,
              [=](Context& context) { std::memcpy(target, device_range(context, source, bytes), bytes); });
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, std::size_t bytes) {
  return cuMemcpyHtoDAsync(target, source, bytes, CU_STREAM_LEGACY);
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, std::size_t bytes) {
  return cuMemcpyDtoHAsync(target, source, bytes, CU_STREAM_LEGACY);
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, std::size_t bytes, CUstream stream) {
  return in_context([&](Context& context) {
    if (bytes == 0) return;
    device_range(context, target, bytes);
    context.submit(stream, [=, &context] { std::memset(device_range(context, target, bytes), value, bytes); });
  });
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, std::size_t count, CUstream stream) {
  return in_context([&](Context& context) {
    if (count == 0) return;
    require(target % sizeof value == 0 && count <= GlobalMemory::capacity);
    const auto words = [=, &context] {
      return reinterpret_cast<unsigned*>(device_range(context, target, count * sizeof value));
    };
    words();
    context.submit(stream, [=] { std::fill_n(words(), count, value); });
  });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return in_context([&](Context& context) {
    require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING);
    Stream stream;
    stream.blocking = flags == CU_STREAM_DEFAULT;
    *handle = context.streams.add(stream);
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return in_context([&](Context& context) { context.streams.remove(handle); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return in_context([&](Context& context) {
    Stream* const stream = context.stream(handle);
    if (stream == nullptr || !stream->capture) return;
    stream->invalidated = true;
    throw Refusal{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED};
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return in_context([&](Context& context) {
    deliver(handle, context.events.add({std::nullopt, (flags & CU_EVENT_DISABLE_TIMING) == 0, false}));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return in_context([&](Context& context) { context.events.remove(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return in_context([&](Context& context) {
    Event& event = context.events.at(handle);
    const Stream* const stream = context.stream(stream_handle);
    event.captured = stream != nullptr && stream->capture;
    event.time = std::chrono::steady_clock::now();
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return in_context([&](Context& context) { uncaptured_event(context, handle); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return in_context([&](Context& context) {
    const Event& first = uncaptured_event(context, start);
    const Event& last = uncaptured_event(context, end);
    require(first.timed && last.timed && first.time && last.time, CUDA_ERROR_INVALID_HANDLE);
    deliver(milliseconds, std::chrono::duration<float, std::milli>(*last.time - *first.time).count());
  });
}

// The header maps the name to _v2, but the driver keeps the first version too.
#undef cuEventElapsedTime
extern "C" [[gnu::visibility("default")]] CUresult cuEventElapsedTime(  // NOLINT(readability-identifier-naming)
    float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  if (mode == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, capture_mode());
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return in_context([&](Context& context) {
    Stream* const stream = context.stream(handle);
    require(stream != nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    *stream = {Graph(), false, mode == CU_STREAM_CAPTURE_MODE_RELAXED, stream->blocking};
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return in_context([&](Context& context) {
    const Stream* const stream = context.stream(handle);
    if (stream == nullptr || !stream->capture) return deliver(status, CU_STREAM_CAPTURE_STATUS_NONE);
    deliver(status, stream->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return in_context([&](Context& context) {
    Stream* const stream = context.stream(handle);
    require(stream != nullptr && stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    deliver(graph, nullptr);
    const Graph captured = *std::exchange(stream->capture, std::nullopt);
    require(!stream->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = context.graphs.add(captured);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return in_context([&](Context& context) { deliver(executable, context.executables.add(context.graphs.at(graph))); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return in_context([&](Context& context) {
    for (const Work& work : context.executables.at(executable)) context.submit(stream, work);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return in_context([&](Context& context) { context.executables.remove(executable); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return in_context([&](Context& context) { context.graphs.remove(graph); });
}
