#include "runtime/hip/backend.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "generator/hip/architectures.h"
#include "runtime/driver/backend.h"
#include "runtime/hip/hiprtc.h"
#include "runtime/hip/runtime.h"

namespace attnjit::hip {
namespace {

Runtime::Properties properties_of(int ordinal) {
  Runtime::get().require_device(ordinal);
  Runtime::Properties properties{};
  Runtime::get().properties(&properties, ordinal);
  return properties;
}

class HipKernel final : public LoadedKernel {
 public:
  HipKernel(SharedContext context, const Step& step, std::string_view code_object)
      : context_(std::move(context)),
        function_(context_, step.name, code_object),
        threads_(static_cast<unsigned>(step.threads)) {}

  // A launch holds fewer than 2^32 threads, so a longer grid goes in pieces.
  void launch(std::span<const std::uint64_t> words, std::int64_t grid, void* stream) const override {
    const std::int64_t most_blocks = UINT32_MAX / threads_;
    const DeviceContext::Entered entered(*context_);
    for (std::int64_t first_block = 0; first_block < grid; first_block += most_blocks) {
      std::array<const void*, 2> parameters = {&first_block, words.data()};
      const auto blocks = static_cast<unsigned>(std::min(grid - first_block, most_blocks));
      Runtime::get().launch(function_.get(), blocks, 1, 1, threads_, 1, 1, 0, stream, parameters.data(), nullptr);
    }
  }

 private:
  SharedContext context_;
  ModuleFunction function_;
  unsigned threads_;
};

class HipBackend final : public DriverBackend {
 public:
  HipBackend(const Target& target, int ordinal)
      : DriverBackend(target, std::make_shared<Context>(ordinal), architecture_of(target).cache_bytes) {}

  // The emulator runs the bitcode.
  std::string compiler() const override { return hiprtc().describe(is_emulated()); }
  std::string compile(const Step& step) const override { return hiprtc().compile(step.source, is_emulated()); }

 private:
  std::shared_ptr<const LoadedKernel> load_kernel(const SharedContext& context, const Step& step,
                                                  std::string_view binary) const override {
    return std::make_shared<HipKernel>(context, step, binary);
  }

  const Hiprtc& hiprtc() const {
    const std::scoped_lock lock(mutex_);
    if (!hiprtc_) hiprtc_.emplace(target().architecture, Runtime::get().library().file_of("hipInit").parent_path());
    return *hiprtc_;
  }

  mutable std::mutex mutex_;
  mutable std::optional<Hiprtc> hiprtc_;
};

}  // namespace

int device_count() { return count_devices<Runtime>(); }

bool is_known(int ordinal) { return find_architecture(properties_of(ordinal).architecture.data()) != nullptr; }

Target describe_device(int ordinal) {
  const Runtime::Properties properties = properties_of(ordinal);
  Target target = make_target(properties.architecture.data());
  if (properties.name.front() != '\0') target.name = properties.name.data();
  target.workers = properties.multiprocessors;
  target.shared_bytes = std::min(target.shared_bytes, static_cast<int>(properties.shared_bytes));
  return target;
}

std::shared_ptr<const Backend> open_backend(int ordinal) {
  return std::make_shared<HipBackend>(describe_device(ordinal), ordinal);
}

}  // namespace attnjit::hip
