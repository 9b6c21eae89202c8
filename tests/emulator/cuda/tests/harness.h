#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <cuda.h>
#include <doctest/doctest.h>

#define REQUIRE_OK(call) REQUIRE((call) == CUDA_SUCCESS)

using Words = std::vector<std::uint32_t>;

/// A CUBIN of `kernel(unsigned* data, int n)` with this body, in which `t` is threadIdx.x.
std::string compile(const std::string& body, const std::string& helpers = "", const std::string& target = "sm_80");

/// A fresh, current context.
struct Gpu {
  explicit Gpu(const char* architecture = "sm_80", int schedule = 0);
  Gpu(const Gpu&) = delete;
  ~Gpu();
};

CUfunction load(const std::string& image, const char* name = "kernel");
CUdeviceptr upload(const Words& words);
Words download(CUdeviceptr address, std::size_t count);
CUresult launch(CUfunction kernel, CUdeviceptr data, int n, unsigned threads, unsigned blocks = 1,
                unsigned shared_bytes = 0, CUstream stream = nullptr);

struct Outcome {
  CUresult result = CUDA_SUCCESS;
  std::string report;  ///< What went to stderr.
  Words data;
};

/// Makes a driver call, and collects what it prints.
Outcome overhear(const std::function<CUresult()>& call);

/// Under every schedule, `attempt(0, schedule)` must give `expected`, and `attempt(n, schedule)` must fail and print
/// `reports[n - 1]`.
void check_planted_faults(const std::function<Outcome(int n, int schedule)>& attempt, const Words& expected,
                          const std::vector<std::string>& reports);

/// Runs with 1 KiB of dynamic shared memory, in a context of its own.
Outcome run(const std::string& image, const Words& data, int n, unsigned threads, int schedule = 0,
            unsigned blocks = 1);
