#include "driver/state.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "fault.h"

namespace attnjit::emulator {
namespace {

CUresult report(CUresult code, const char* reason) {
  std::fprintf(stderr, "cuda emulator: %s\n", reason);
  return code;
}

CUresult code_of(Fault::Kind kind) {
  switch (kind) {
    case Fault::Kind::out_of_bounds:
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    case Fault::Kind::misaligned:
      return CUDA_ERROR_MISALIGNED_ADDRESS;
    case Fault::Kind::deadlock:
      return CUDA_ERROR_LAUNCH_TIMEOUT;
    case Fault::Kind::illegal:
      return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    default:
      return CUDA_ERROR_LAUNCH_FAILED;
  }
}

}  // namespace

void refuse(CUresult code, const std::string& reason) { throw Refusal{report(code, reason.c_str())}; }

Stream* Context::stream(CUstream handle) {
  if (handle == CU_STREAM_PER_THREAD) return nullptr;
  if (handle != nullptr && handle != CU_STREAM_LEGACY) return &streams.at(handle);
  for (auto& [_, other] : streams.objects) {
    if (!other.capture || !other.blocking) continue;
    other.invalidated = true;
    throw Refusal{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
  }
  return nullptr;
}

void Context::submit(CUstream handle, const Work& work) {
  Stream* const target = stream(handle);
  if (target == nullptr || !target->capture) return work();
  require(!target->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  target->capture->push_back(work);
}

void Context::forbid_capture(bool even_if_relaxed) {
  bool spoiled = false;
  for (auto& [_, other] : streams.objects) {
    if (other.capture && (even_if_relaxed || (!other.relaxed && capture_mode() != CU_STREAM_CAPTURE_MODE_RELAXED)))
      spoiled = other.invalidated = true;
  }
  require(!spoiled, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

Driver& driver() {
  static Driver& instance = *new Driver;  // Never destroyed: the host's own statics may call in as it exits.
  return instance;
}

CUstreamCaptureMode& capture_mode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

int& context_depth() {
  thread_local int depth = 0;
  return depth;
}

CUresult guarded(const std::function<void()>& body) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const InvalidPtx& error) {
    return report(CUDA_ERROR_INVALID_PTX, error.what());
  } catch (const Fault& fault) {
    return driver().context->sticky_error = report(code_of(fault.kind), fault.what());
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    return report(CUDA_ERROR_UNKNOWN, error.what());
  }
}

CUresult initialised(const std::function<void()>& body) {
  return guarded([&] {
    require(driver().device.has_value(), CUDA_ERROR_NOT_INITIALIZED);
    body();
  });
}

CUresult in_context(const std::function<void(Context&)>& body) {
  return initialised([&] {
    std::optional<Context>& context = driver().context;
    require(context_depth() > 0, CUDA_ERROR_INVALID_CONTEXT);
    require(context.has_value(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    require(context->sticky_error == CUDA_SUCCESS, context->sticky_error);
    body(*context);
  });
}

int setting(const char* variable, int fallback, int lowest, int highest) {
  const char* const text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return fallback;
  char* end = nullptr;
  const long value = std::strtol(text, &end, 10);
  if (*end != '\0' || value < lowest || value > highest) {
    refuse(CUDA_ERROR_INVALID_VALUE,
           std::string(variable) + " must be from " + std::to_string(lowest) + " to " + std::to_string(highest));
  }
  return static_cast<int>(value);
}

}  // namespace attnjit::emulator
