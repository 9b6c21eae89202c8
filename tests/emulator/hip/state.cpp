#include "tests/emulator/hip/state.h"

#include <algorithm>
#include <filesystem>

#include <dlfcn.h>

#include "support/text.h"

namespace attnjit::hip_emulator {

Runtime::Runtime() {
  for (const std::string& name : split(environment("ATTNJIT_EMULATE").value_or(""), ',')) {
    if (name.starts_with("gfx")) gpus_.push_back({name});
  }
  // As the real one does, and so before a Vulkan driver can bring another LLVM.
  if (const auto hiprtc = environment("ATTNJIT_HIPRTC"))
    dlopen(std::filesystem::path(*hiprtc).replace_filename("libamd_comgr.so").c_str(), RTLD_LAZY);
}

int Runtime::serve(const std::function<void(Runtime&)>& body) {
  static auto* const runtime = new Runtime;  // A host's static objects may still call it.
  const std::scoped_lock lock(runtime->mutex_);
  try {
    if (runtime->gpus_.empty()) throw Refusal(no_device, "ATTNJIT_EMULATE must list architectures, such as gfx942");
    body(*runtime);
    return success;
  } catch (const emulator::Fault& fault) {
    const auto* refusal = dynamic_cast<const Refusal*>(&fault);
    thread().reason = fault.what();
    return thread().last_error = refusal != nullptr ? refusal->status : launch_failure;
  }
}

ThreadState& Runtime::thread() {
  thread_local ThreadState state;
  return state;
}

const Gpu& Runtime::gpu(int device) const {
  if (device < 0 || device >= count_gpus()) throw Refusal(invalid_device, "there is no such device");
  return gpus_[static_cast<std::size_t>(device)];
}

void Runtime::destroy(const Stream* stream) {
  streams_.remove_if([doomed = &this->stream(stream)](const Stream& each) { return &each == doomed; });
}

Stream& Runtime::stream(const Stream* handle) {
  const auto found = std::ranges::find_if(streams_, [&](const Stream& each) { return &each == handle; });
  if (found == streams_.end()) throw Refusal(invalid_handle, "that is no stream");
  return *found;
}

void Runtime::enqueue(const Stream* handle, std::function<void()> work) {
  if (handle == nullptr) {
    forbid_capture();
  } else if (auto& captured = stream(handle).captured) {
    captured->push_back(std::move(work));
    return;
  }
  work();
}

void Runtime::forbid_capture(bool unless_relaxed) {
  constexpr int relaxed = 2;
  if (unless_relaxed && thread().capture_mode == relaxed) return;
  bool is_capturing = false;
  for (Stream& each : streams_) is_capturing |= each.is_invalidated = each.captured.has_value();
  if (is_capturing) throw Refusal(capture_unsupported, "a stream is being captured");
}

void Runtime::require_allocated(const void* pointer, std::size_t bytes) const {
  if (bytes != 0 && !is_allocated(allocations, reinterpret_cast<std::uintptr_t>(pointer), bytes))
    throw Refusal(invalid_value, "the range lies outside any allocation");
}

}  // namespace attnjit::hip_emulator
