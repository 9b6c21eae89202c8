#include "runtime/cuda/kernel.h"

#include <algorithm>
#include <array>

#include "runtime/cuda/driver.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

using Words = std::span<const std::uint64_t>;

constexpr int first_version_to_capture_pdl = 12030;
constexpr int last_version_with_small_map_fault = 13010;
constexpr std::size_t most_tensor_maps = 8;

/// A type that TMA lacks is copied as the unsigned one of its size.
Driver::MapType map_type(DType dtype) {
  using enum Driver::MapType;
  using Pair = std::pair<DType, Driver::MapType>;
  constexpr std::array types = {Pair{DType::u32, u32},  Pair{DType::i32, i32}, Pair{DType::u64, u64},
                                Pair{DType::i64, i64},  Pair{DType::f16, f16}, Pair{DType::f32, f32},
                                Pair{DType::bf16, bf16}};
  const auto* const found = std::ranges::find(types, dtype, &Pair::first);
  return found != types.end() ? found->second : size_of(dtype) == 1 ? u8 : u16;
}

class CudaKernel final : public LoadedKernel {
 public:
  CudaKernel(SharedContext context, const Step& step, std::string_view cubin)
      : context_(std::move(context)),
        function_(context_, step.name, cubin),
        threads_(static_cast<unsigned>(step.threads)),
        shared_bytes_(static_cast<unsigned>(step.shared_bytes)),
        cluster_size_(step.cluster_size),
        tensor_maps_(step.tensor_maps) {
    if (tensor_maps_.size() > most_tensor_maps) fail("internal: the kernel '{}' has too many tensor maps", step.name);
    const DeviceContext::Entered entered(*context_);
    const RelaxedCapture relaxed(driver_);
    driver_.set_function_attribute(function_.get(), Driver::most_dynamic_shared_bytes, step.shared_bytes);
  }

  void launch(Words words, std::int64_t grid, void* stream) const override { submit(words, grid, stream, false); }
  void launch_with_pdl(Words words, std::int64_t grid, void* stream) const override {
    submit(words, grid, stream, version_ >= first_version_to_capture_pdl);
  }

 private:
  void submit(Words words, std::int64_t grid, void* stream, bool uses_pdl) const {
    constexpr std::int64_t most_rows = 65535;
    if (grid % cluster_size_ != 0) fail("internal: clusters of {} do not divide a grid of {}", cluster_size_, grid);
    const std::int64_t rows = ceil_div(grid, int32_max / cluster_size_ * cluster_size_);
    if (rows > most_rows) unsupported("the launch needs {} blocks, more than a CUDA grid holds", grid);
    const DeviceContext::Entered entered(*context_);
    std::array<Driver::EncodedMap, most_tensor_maps> maps;
    for (std::size_t i = 0; i < tensor_maps_.size(); ++i) maps[i] = encode(tensor_maps_[i], words);
    std::array<const void*, 2> parameters = {words.data(), maps.data()};
    std::array<Driver::LaunchAttribute, 2> attributes{};
    unsigned attribute_count = 0;
    if (uses_pdl) attributes[attribute_count++] = {Driver::programmatic_stream_serialization, {1}};
    if (cluster_size_ > 1) attributes[attribute_count++] = {Driver::cluster_dimension, {cluster_size_, 1, 1}};
    const std::int64_t columns = round_up(ceil_div(grid, rows), cluster_size_);
    const Driver::Launch launch{.grid = {static_cast<unsigned>(columns), static_cast<unsigned>(rows), 1},
                                .block = {threads_, 1, 1},
                                .shared_bytes = shared_bytes_,
                                .stream = stream,
                                .attributes = attributes.data(),
                                .attribute_count = attribute_count};
    driver_.launch(&launch, function_.get(), parameters.data(), nullptr);
  }

  Driver::EncodedMap encode(const TensorMap& map, Words words) const {
    Driver::EncodedMap encoded{};
    if (words[map.condition] == 0) return encoded;
    std::array<std::uint64_t, TensorMap::rank> extents{};
    std::array<std::uint64_t, TensorMap::rank - 1> strides{};
    std::array<std::uint32_t, TensorMap::rank> box{};
    constexpr std::array<std::uint32_t, TensorMap::rank> every_element = {1, 1, 1, 1};
    std::uint64_t reach = 0;
    for (std::size_t axis = 0; axis < TensorMap::rank; ++axis) {
      extents[axis] = words[map.extents[axis]];
      box[axis] = static_cast<std::uint32_t>(map.box[axis]);
      if (axis > 0) strides[axis - 1] = words[map.stride_bytes[axis - 1]];
      reach += axis == 0 ? extents[0] * size_of(map.dtype) : (extents[axis] - 1) * strides[axis - 1];
    }
    driver_.encode_map(&encoded, map_type(map.dtype), TensorMap::rank, words[map.address], extents.data(),
                       strides.data(), box.data(), every_element.data(), Driver::no_interleave,
                       Driver::swizzle_128_bytes, Driver::promote_128_bytes, Driver::fill_with_zeros);
    // NVIDIA's own CUTLASS clears this bit for small tensors on these drivers, and gives no reason.
    constexpr std::uint64_t small_tensor_bytes = std::uint64_t{128} * 1024;
    if (version_ <= last_version_with_small_map_fault && reach < small_tensor_bytes)
      encoded.words[1] &= ~(std::uint64_t{1} << 21);
    return encoded;
  }

  const Driver& driver_ = Driver::get();
  SharedContext context_;
  ModuleFunction function_;
  int version_ = driver_.version();
  unsigned threads_;
  unsigned shared_bytes_;
  int cluster_size_;
  std::vector<TensorMap> tensor_maps_;
};

}  // namespace

std::shared_ptr<const LoadedKernel> load_kernel(SharedContext context, const Step& step, std::string_view cubin) {
  return std::make_shared<CudaKernel>(std::move(context), step, cubin);
}

}  // namespace attnjit::cuda
