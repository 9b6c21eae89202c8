#pragma once

#include <functional>

#include <doctest/doctest.h>

#include "runtime/device_state.h"
#include "support/shared_library.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"

namespace attnjit::test {

/// What `work` launches on the stream that it is given, captured on CUDA's or HIP's first device in the strictest mode.
class CapturedGraph {
 public:
  explicit CapturedGraph(const std::function<void(void* stream)>& work) {
    if (!is_hip_) {
      void* context = nullptr;
      call("DevicePrimaryCtxRetain", &context, 0);
      call("CtxPushCurrent_v2", context);
    }
    call(is_hip_ ? "StreamCreateWithFlags" : "StreamCreate", &stream_, 0U);
    call(is_hip_ ? "StreamBeginCapture" : "StreamBeginCapture_v2", stream_, 0);
    work(stream_);
    call("StreamEndCapture", stream_, &graph_);
    call("GraphInstantiateWithFlags", &executable_, graph_, 0ULL);
  }
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  ~CapturedGraph() {  // NOLINT(bugprone-exception-escape): every driver has these functions.
    attempt("GraphExecDestroy", executable_);
    attempt("GraphDestroy", graph_);
    attempt(is_hip_ ? "StreamDestroy" : "StreamDestroy_v2", stream_);
    if (is_hip_) return;
    attempt("CtxPopCurrent_v2", &stream_);
    attempt("DevicePrimaryCtxRelease_v2", 0);
  }

  void launch() const { call("GraphLaunch", executable_, stream_); }

 private:
  int attempt(const std::string& name, auto... args) const {
    return library_.function<int(decltype(args)...)>(((is_hip_ ? "hip" : "cu") + name).c_str())(args...);
  }
  void call(const std::string& name, auto... args) const { REQUIRE_MESSAGE(attempt(name, args...) == 0, name); }

  bool is_hip_ = device().state()->backend->target().api == Target::Api::hip;
  SharedLibrary library_{"the driver", is_hip_ ? std::vector<std::string>{"libamdhip64.so.7", "libamdhip64.so.6"}
                                               : std::vector<std::string>{"libcuda.so.1"}};
  void* stream_ = nullptr;
  void* graph_ = nullptr;
  void* executable_ = nullptr;
};

/// Brings the device's copy of an input up to date.
inline void upload(const Runner& runner, const Workload& workload, const char* name) {
  const HostTensor& tensor = workload.inputs.at(name);
  device().upload(runner.tensors().find(name)->data, tensor.bytes().data(), tensor.bytes().size());
}

inline HostTensors download_outputs(const Runner& runner, const Workload& workload) {
  HostTensors outputs = workload.make_outputs();
  for (const auto& [name, tensor] : outputs)
    device().download(tensor.bytes().data(), runner.tensors().find(name)->data, tensor.bytes().size());
  return outputs;
}

/// Captures a launch, and replays it with each list of `kv_lens`, which repeats to fill the batch.
inline void check_replays(const Workload& workload, const PlanOptions& options,
                          const std::vector<std::vector<double>>& lists) {
  const Runner runner(device(), workload);
  const Plan plan = runner.plan(options);
  const Buffer workspace = device().allocate(plan.workspace_bytes());
  const CapturedGraph graph(
      [&](void* stream) { plan.launch(runner.tensors(), {.stream = stream, .workspace = workspace.get()}); });
  const HostTensor& kv_lens = workload.inputs.at("kv_lens");
  for (const std::vector<double>& lengths : lists) {
    for (std::int64_t b = 0; b < kv_lens.elements(); ++b)
      kv_lens.set(b, lengths[static_cast<std::size_t>(b) % lengths.size()]);
    upload(runner, workload, "kv_lens");
    graph.launch();
    const HostBinding host(workload);
    CHECK(Verifier(host).check(download_outputs(runner, workload)).failure == "");
  }
}

}  // namespace attnjit::test
