#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace attnjit {

/// What the generator knows of a device.
struct Target {
  enum class Api : std::uint8_t { cpu, cuda, metal, webgpu, hip };

  Api api = Api::cpu;
  std::string name;               ///< The product, such as "AMD EPYC 7763".
  std::string architecture;       ///< Devices of one architecture run the same kernels.
  int workers = 1;                ///< Threads of a CPU, or multiprocessors of a GPU.
  std::size_t row_alignment = 1;  ///< In bytes: what makes a tensor's stride class `aligned`.
  int lanes = 4;                  ///< f32 values in a CPU's vector register.
  int registers = 16;             ///< Vector registers of a CPU.
  double bf16_dot_speed = 0;      ///< Of AVX512-BF16 or Arm's BFDOT, over f32's FMA. Zero if a CPU has neither.
  int compute_capability = 0;     ///< Of an NVIDIA GPU: 90 for sm_90.
  int warp_size = 32;             ///< Of a GPU: 64 on AMD's data-centre ones.
  int shared_bytes = 0;           ///< The most that one of a GPU's work items may use.
  int cluster_size = 1;           ///< The most work items in a thread block cluster.
  bool has_matmul2d = false;      ///< Of a Metal device: its system is macOS 26.2 or later.
  int buffers = 0;                ///< The most that a WebGPU shader may bind.
};

/// A generic machine of the architecture "avx2", "avx512", "sse2" or "neon".
Target cpu_target(const std::string& architecture);

/// A typical GPU of the compute capability.
Target cuda_target(int compute_capability);

}  // namespace attnjit
