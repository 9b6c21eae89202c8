#define NS_PRIVATE_IMPLEMENTATION
#define MTL_PRIVATE_IMPLEMENTATION
#define METALCPP_SYMBOL_VISIBILITY_HIDDEN

#include <algorithm>
#include <cstring>

#include "generator/metal/target.h"
#include "runtime/metal/backend.h"
#include "runtime/metal/plugin/queue.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::metal {
namespace {

MTL::Buffer* buffer_of(const void* handle) { return static_cast<MTL::Buffer*>(const_cast<void*>(handle)); }

bool system_is_at_least(int major, int minor) {
  return NS::ProcessInfo::processInfo()->isOperatingSystemAtLeastVersion({major, minor, 0});
}

/// Metal does not tell. This only scales how finely keys are split, which the tuner corrects.
int typical_cores(const std::string& name) {
  for (const auto& [grade, cores] : {std::pair{"Ultra", 64}, {"Max", 32}, {"Pro", 16}}) {
    if (name.find(grade) != std::string::npos) return cores;
  }
  return 8;
}

Target describe(MTL::Device* device) {
  const std::string name = device->name()->utf8String();
  const auto supports = [&](int family) {
    return device->supportsFamily(static_cast<MTL::GPUFamily>(MTL::GPUFamilyApple1 + family - 1));
  };
  if (!supports(first_gpu_family)) unsupported("the Metal back end needs an M1 or later, but the GPU is '{}'", name);
  if (!system_is_at_least(15, 0)) unsupported("the Metal back end needs macOS 15 or later");
  int family = first_tensor_family;
  while (!supports(family)) --family;
  Target target = make_target(family, family >= first_tensor_family && system_is_at_least(26, 2));
  target.name = name;
  target.workers = typical_cores(name);
  return target;
}

/// Unlike a pointer, a buffer knows its length.
void check_fits(const std::string& name, const TensorView& view) {
  const auto element = static_cast<std::int64_t>(size_of(view.dtype));
  auto begin = static_cast<__int128>(view.byte_offset);
  __int128 end = begin + element;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis)
    (view.stride(axis) < 0 ? begin : end) +=
        static_cast<__int128>(view.stride(axis)) * (view.shape[axis] - 1) * element;
  const std::size_t length = buffer_of(view.data)->length();
  if (begin < 0 || end > length)
    reject("the tensor '{}' spans bytes {} to {}, but its buffer has {}", name, begin, end, length);
}

class MetalKernel final : public LoadedKernel {
 public:
  MetalKernel(MTL::Device* device, MTL::LanguageVersion version, const Step& step, const std::string& source)
      : threads_(static_cast<NS::UInteger>(step.threads)) {
    const auto pool = make_pool();
    const auto options = NS::TransferPtr(MTL::CompileOptions::alloc()->init());
    options->setLanguageVersion(version);
    options->setMathMode(MTL::MathModeSafe);
    NS::Error* error = nullptr;
    const auto library = NS::TransferPtr(device->newLibrary(to_string(source), options.get(), &error));
    if (!library) fail("Metal cannot compile the kernel '{}':\n{}", step.name, text_of(error));
    const auto function = NS::TransferPtr(library->newFunction(to_string(step.name)));
    if (!function) fail("the compiled source has no kernel '{}'", step.name);
    pipeline_ = NS::TransferPtr(device->newComputePipelineState(function.get(), &error));
    if (!pipeline_) fail("Metal cannot make a pipeline of the kernel '{}':\n{}", step.name, text_of(error));
    if (pipeline_->threadExecutionWidth() != 32 || pipeline_->maxTotalThreadsPerThreadgroup() < threads_) {
      unsupported("the kernel '{}' needs {} threads in SIMD-groups of 32, but this GPU gives it {} in groups of {}",
                  step.name, threads_, pipeline_->maxTotalThreadsPerThreadgroup(), pipeline_->threadExecutionWidth());
    }
  }

  /// `stream` is the encoder that `MetalBackend::enqueue` opened.
  void launch(std::span<const std::uint64_t> words, std::int64_t grid, void* stream) const override {
    if (grid > int32_max) unsupported("the launch needs {} threadgroups, more than a Metal grid holds", grid);
    auto* encoder = static_cast<MTL::ComputeCommandEncoder*>(stream);
    encoder->setComputePipelineState(pipeline_.get());
    encoder->setBytes(words.data(), words.size_bytes(), 0);
    encoder->dispatchThreadgroups(MTL::Size(static_cast<NS::UInteger>(grid), 1, 1), MTL::Size(threads_, 1, 1));
  }

 private:
  NS::SharedPtr<MTL::ComputePipelineState> pipeline_;
  NS::UInteger threads_;
};

class MetalBackend final : public Backend {
 public:
  explicit MetalBackend(MTL::Device* device)
      : device_(NS::RetainPtr(device)), target_(describe(device)), queue_(device) {}

  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return false; }
  bool is_emulated() const override { return target_.name.find("emulator") != std::string::npos; }

  // Metal cannot save a library that it compiled from source. The system caches libraries and pipelines itself, so the
  // source stands for the binary.
  std::string compiler() const override { return "Metal for " + target_.architecture; }
  std::string compile(const Step& step) const override { return step.source; }
  std::shared_ptr<const LoadedKernel> load(const Step& step, std::string_view binary) const override {
    const auto version = uses_metal4(target_) ? MTL::LanguageVersion4_0 : MTL::LanguageVersion3_2;
    return std::make_shared<MetalKernel>(device_.get(), version, step, std::string(binary));
  }

  std::uint64_t device_address(void* buffer) const override {
    return buffer == nullptr ? 0 : buffer_of(buffer)->gpuAddress();
  }

  // One serial encoder orders the steps even where Metal does not track the caller's buffers.
  void enqueue(const Launch& launch, const std::function<void(void*)>& run_steps) const override {
    MTL::Buffer* workspace = launch.workspace_bytes > 0 ? buffer_of(launch.options.workspace) : nullptr;
    if (workspace != nullptr && workspace->length() < launch.workspace_bytes)
      reject("the launch needs a workspace of {} bytes, but its buffer has {}", launch.workspace_bytes,
             workspace->length());
    const auto has_elements = [](const TensorView& view) { return std::ranges::count(view.shape, 0) == 0; };
    for (const auto& [name, view] : launch.tensors) {
      if (has_elements(view)) check_fits(name, view);
    }

    const auto encode = [&](MTL::CommandBuffer* commands) {
      const auto pool = make_pool();
      const auto end = [](MTL::ComputeCommandEncoder* open) { open->endEncoding(); };
      const std::unique_ptr<MTL::ComputeCommandEncoder, decltype(end)> encoder(commands->computeCommandEncoder());
      if (!encoder) fail("Metal cannot add an encoder to the command buffer");
      // Kernels reach buffers by their addresses, so Metal must be told which.
      const auto use = [&](const void* buffer, bool written) {
        encoder->useResource(buffer_of(buffer), MTL::ResourceUsageRead | (written ? MTL::ResourceUsageWrite : 0));
      };
      use(launch.zeros, false);
      if (workspace != nullptr) use(workspace, true);
      for (const auto& [name, view] : launch.tensors) {
        if (has_elements(view)) use(view.data, launch.problem.operand(name).use != Operand::Use::input);
      }
      run_steps(encoder.get());
    };
    if (launch.options.stream == nullptr) return queue_.submit(std::cref(encode));
    auto* commands = static_cast<MTL::CommandBuffer*>(launch.options.stream);
    if (commands->status() >= MTL::CommandBufferStatusCommitted)
      reject("the command buffer has been committed already");
    encode(commands);
  }

  Buffer allocate(std::size_t bytes) const override {
    const auto pool = make_pool();
    if (bytes > device_->maxBufferLength())
      unsupported("a buffer of {} bytes is beyond this GPU's limit of {}", bytes, device_->maxBufferLength());
    MTL::Buffer* buffer = device_->newBuffer(bytes, MTL::ResourceStorageModeShared);
    if (buffer == nullptr) fail("Metal cannot allocate {} bytes", bytes);
    return {buffer, [](void* handle) { buffer_of(handle)->release(); }};
  }

  void upload(void* buffer, const void* host, std::size_t bytes) const override {
    std::memcpy(settled_contents(buffer, bytes), host, bytes);
  }

  void download(void* host, const void* buffer, std::size_t bytes) const override {
    std::memcpy(host, settled_contents(buffer, bytes), bytes);
  }

  double time(const std::function<void()>& work) const override { return queue_.time(work); }

  void evict_caches() const override {
    const std::size_t bytes = static_cast<std::size_t>(target_.workers) << 22;  // The caches grow with the cores.
    std::call_once(has_filler_, [&] { filler_ = allocate(bytes); });
    queue_.submit([&](MTL::CommandBuffer* commands) {
      MTL::BlitCommandEncoder* encoder = commands->blitCommandEncoder();
      encoder->fillBuffer(buffer_of(filler_.get()), NS::Range(0, bytes), 0);
      encoder->endEncoding();
    });
  }

 private:
  void* settled_contents(const void* handle, std::size_t bytes) const {
    MTL::Buffer* buffer = buffer_of(handle);
    if (buffer == nullptr || buffer->storageMode() != MTL::StorageModeShared)
      reject("only a buffer in shared storage can be copied to or from the host");
    if (bytes > buffer->length()) reject("cannot copy {} bytes: the buffer has {}", bytes, buffer->length());
    queue_.finish();
    return buffer->contents();
  }

  NS::SharedPtr<MTL::Device> device_;
  Target target_;
  mutable Queue queue_;
  mutable std::once_flag has_filler_;
  mutable Buffer filler_;
};

std::shared_ptr<const Backend> open_device(void* adopted) {
  const auto pool = make_pool();
  const auto device = adopted != nullptr ? NS::RetainPtr(static_cast<MTL::Device*>(adopted))
                                         : NS::TransferPtr(MTL::CreateSystemDefaultDevice());
  if (!device) fail("Metal finds no GPU");
  return std::make_shared<MetalBackend>(device.get());
}

}  // namespace

extern "C" const Plugin* attnjit_metal_plugin() {
  static constexpr Plugin plugin{open_device};
  return &plugin;
}

}  // namespace attnjit::metal
