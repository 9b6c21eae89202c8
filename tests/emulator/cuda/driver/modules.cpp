// Entry points that load kernels and launch them.

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

#include <elf.h>

#include "driver/state.h"
#include "machine/launch.h"
#include "ptx/linker.h"

using namespace attnjit::emulator;

namespace {

template <class T>
T read_at(const char* place) {
  T value{};
  std::memcpy(&value, place, sizeof value);
  return value;
}

/// With -lineinfo a CUBIN carries its PTX, one line to a C string.
std::string embedded_ptx(const char* cubin) {
  const auto header = read_at<Elf64_Ehdr>(cubin);
  require(header.e_machine == EM_CUDA && header.e_shstrndx < header.e_shnum, CUDA_ERROR_INVALID_IMAGE);
  const auto section = [&](int index) {
    return read_at<Elf64_Shdr>(cubin + header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const char* const names = cubin + section(header.e_shstrndx).sh_offset;
  for (int index = 0; index < header.e_shnum; ++index) {
    if (!std::string_view(names + section(index).sh_name).starts_with(".nv_debug_ptx_txt")) continue;
    std::string text(cubin + section(index).sh_offset, section(index).sh_size);
    std::ranges::replace(text, '\0', '\n');
    return text;
  }
  refuse(CUDA_ERROR_INVALID_IMAGE, "the CUBIN carries no PTX: compile it with -lineinfo");
}

Source parse_image(const char* image, const Device& device) {
  const bool is_cubin = std::strncmp(image, ELFMAG, SELFMAG) == 0;
  Source source = is_cubin ? parse_ptx(embedded_ptx(image)) : parse_ptx(image);
  const bool runs = source.target.ends_with('a')
                        ? source.sm == device.sm
                        : source.sm <= device.sm && (!is_cubin || source.sm / 10 == device.sm / 10);
  if (!runs) {
    refuse(is_cubin ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_ERROR_INVALID_PTX,
           "code for " + source.target + " cannot run on " + device.name);
  }
  return source;
}

Addresses place_variables(const Source& source, GlobalMemory& memory) {
  Addresses addresses;
  for (const Variable& variable : source.variables) {
    if (variable.external || (variable.space != Space::global && variable.space != Space::constant)) continue;
    require(variable.bytes > 0, CUDA_ERROR_INVALID_PTX);
    std::byte* place = memory.find(addresses[variable.name] = memory.allocate(variable.bytes), variable.bytes);
    std::memset(place, 0, variable.bytes);
    for (const Argument& element : variable.initial) {
      require(element.name.empty() || addresses.contains(element.name), CUDA_ERROR_INVALID_PTX);
      const std::uint64_t bits =
          literal_bits(element, variable.type) + (element.name.empty() ? 0 : addresses[element.name]);
      std::memcpy(place, &bits, variable.type.bytes());
      place += variable.type.bytes();
    }
  }
  return addresses;
}

void check_shape(const Launch& launch, const Kernel& kernel) {
  constexpr Dimensions largest_grid = {0x7FFFFFFF, 65535, 65535};
  constexpr Dimensions largest_block = {1024, 1024, 64};
  const Program& program = *kernel.program;
  const auto check = [&](bool condition, const char* problem) {
    if (!condition) refuse(CUDA_ERROR_INVALID_VALUE, "the launch of " + program.name + " has " + problem);
  };
  for (int axis = 0; axis < 3; ++axis) {
    check(launch.grid[axis] >= 1 && launch.grid[axis] <= largest_grid[axis], "a grid side out of range");
    check(launch.block[axis] >= 1 && launch.block[axis] <= largest_block[axis], "a block side out of range");
    check(program.required_block.empty() || program.required_block[axis] == launch.block[axis], "the wrong block");
  }
  check(launch.threads() <= std::min<std::uint64_t>(program.max_threads, 1024), "too many threads");
  check(std::int64_t{launch.dynamic_shared_bytes} <= kernel.dynamic_shared_limit,
        "more dynamic shared memory than the kernel allows");
}

/// Only the launch is checked. The blocks still run one at a time, and cannot see their cluster.
void check_cluster(const CUlaunchConfig& config, const Dimensions& cluster) {
  constexpr double portable_size = 8;
  const Dimensions grid = {config.gridDimX, config.gridDimY, config.gridDimZ};
  if (driver().device->sm < 90) refuse(CUDA_ERROR_NOT_SUPPORTED, "thread block clusters need sm_90");
  double blocks = 1;
  for (int axis = 0; axis < 3; blocks *= cluster[axis++]) {
    if (cluster[axis] == 0 || grid[axis] % cluster[axis] != 0)
      refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "each side of a cluster must divide that of the grid");
  }
  if (blocks > portable_size) refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "a portable cluster has at most 8 blocks");
}

std::vector<std::byte> pack_parameters(const Program& program, void** values) {
  std::vector<std::byte> packed(program.parameter_bytes);
  for (std::size_t i = 0; i < program.parameters.size(); ++i) {
    require(values != nullptr && values[i] != nullptr);
    std::memcpy(&packed[program.parameters[i].offset], values[i], program.parameters[i].bytes);
  }
  return packed;
}

}  // namespace

/// The emulator's own entry point, behind AllowGlobalRaces. Allowances nest: `change` is 1 or -1.
extern "C" [[gnu::visibility("default")]] void attnjit_allow_global_races(int change) {
  guarded([&] { driver().global_race_allowances += change; });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return in_context([&](Context& context) {
    require(handle != nullptr && image != nullptr);
    context.forbid_capture();
    const Source source = parse_image(static_cast<const char*>(image), *driver().device);
    const Addresses addresses = place_variables(source, context.memory);
    Module module;
    for (const auto& [name, address] : addresses) module.allocations.push_back(address);
    for (const Function& function : source.functions) {
      if (!function.is_kernel) continue;
      const auto program = std::make_shared<const Program>(link_kernel(source, function, addresses));
      if (program->static_shared_bytes > default_shared_limit) {
        refuse(CUDA_ERROR_INVALID_PTX, function.name + " declares more than 48 KiB of static shared memory");
      }
      const int spare = default_shared_limit - static_cast<int>(program->static_shared_bytes);
      module.kernels[function.name] = context.kernels.add({program, spare});
    }
    *handle = context.modules.add(std::move(module));
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return in_context([&](Context& context) {
    const Module& module = context.modules.at(handle);
    context.forbid_capture();
    for (const auto& [name, kernel] : module.kernels) context.kernels.remove(kernel);
    for (const std::uint64_t address : module.allocations) context.memory.free(address);
    context.modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return in_context([&](Context& context) {
    const Module& module = context.modules.at(handle);
    require(name != nullptr);
    require(module.kernels.contains(name), CUDA_ERROR_NOT_FOUND);
    deliver(function, module.kernels.at(name));
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return in_context([&](Context& context) {
    Kernel& kernel = context.kernels.at(function);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return require(value >= -1 && value <= 100);
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0);
    require(value <= driver().device->shared_per_block - static_cast<int>(kernel.program->static_shared_bytes));
    kernel.dynamic_shared_limit = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  return in_context([&](Context& context) {
    const Kernel& kernel = context.kernels.at(function);
    require(extra == nullptr, CUDA_ERROR_NOT_SUPPORTED);
    const Launch launch{kernel.program,
                        {grid_x, grid_y, grid_z},
                        {block_x, block_y, block_z},
                        shared_bytes,
                        pack_parameters(*kernel.program, parameters)};
    check_shape(launch, kernel);
    context.submit(stream, [launch, function, &context] {
      context.kernels.at(function);  // A graph may have outlived the module.
      const Schedule schedule = schedules.at(setting("ATTNJIT_EMULATE_SCHEDULE", 0, 0, schedules.size() - 1));
      const bool finds_global_races =
          setting("ATTNJIT_EMULATE_GLOBAL_RACES", 1, 0, 1) == 1 && driver().global_race_allowances <= 0;
      execute(launch, context.memory, schedule, finds_global_races);
    });
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  const CUresult checked = in_context([&](Context&) {
    require(config != nullptr && (config->numAttrs == 0 || config->attrs != nullptr));
    for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE) continue;
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
        const auto& [x, y, z] = attribute.value.clusterDim;
        check_cluster(*config, {x, y, z});
      } else if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
        refuse(CUDA_ERROR_NOT_SUPPORTED, "launch attribute " + std::to_string(attribute.id) + " is not emulated");
      }
    }
  });
  if (checked != CUDA_SUCCESS) return checked;
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                        config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, parameters,
                        extra);
}
