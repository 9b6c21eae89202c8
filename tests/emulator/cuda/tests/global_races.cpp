// Races in global memory. Each kernel is correct when n is 0, and has one planted fault for each other value of n.

#include <cstdlib>
#include <regex>

#include "../allow_global_races.h"
#include "harness.h"

namespace {

constexpr unsigned threads = 64;

/// Under every schedule, fault n must be reported as a race that matches `reports[n - 1]`.
void check_races(const std::string& body, unsigned blocks, const Words& expected,
                 const std::vector<std::string>& reports) {
  const std::string cubin = compile("const int b = blockIdx.x;\n" + body);
  for (int schedule = 0; schedule < 4; ++schedule) {
    CAPTURE(schedule);
    const Outcome correct = run(cubin, Words(expected.size()), 0, threads, schedule, blocks);
    CHECK(correct.report == std::string());
    CHECK(correct.data == expected);
    int n = 0;
    for (const std::string& report : reports) {
      const Outcome faulty = run(cubin, Words(expected.size()), ++n, threads, schedule, blocks);
      INFO("fault ", n, ": ", faulty.report);
      CHECK(faulty.result == CUDA_ERROR_LAUNCH_FAILED);
      CHECK(std::regex_search(faulty.report, std::regex("global-memory race .*" + report)));
    }
  }
}

}  // namespace

TEST_CASE("a race in global memory is reported with both of its places") {
  const std::string ptx = R"(.target sm_80
    .entry kernel(.param .u64 data) { .reg .b64 at, step; .reg .b32 r; .reg .pred p; ld.param.u64 at, [data];
      setp.eq.u32 p, %ctaid.x, 0; mul.wide.u32 step, %tid.x, 4; add.u64 step, at, step;
      @!p ld.global.b32 r, [step];
      setp.eq.and.u32 p, %tid.x, 40, p;
      @p st.global.b8 [at+22], 1; })";
  CHECK(std::regex_search(run(ptx, Words(64), 0, 64, 0, 2).report,
                          std::regex(R"(block \(1,0,0\), thread \(5,0,0\), PTX line 4: reads global address 0x\w+ )"
                                     R"(\(byte 22 of its allocation\), which warp 1 of block \(0,0,0\) wrote at )"
                                     R"(PTX line 6\n)")));
  CHECK(std::regex_search(run(ptx, Words(64), 0, 64, 1, 2).report,
                          std::regex(R"(block \(0,0,0\), thread \(40,0,0\), PTX line 6: writes .* which warp 0 of )"
                                     R"(block \(1,0,0\) read at PTX line 4\n)")));
}

TEST_CASE("blocks may share a byte only to read it, to store one value, or with atomics") {
  check_races(R"(
    if (t != 0) return;
    ((unsigned char*)data)[n == 1 ? b / 2 : b] = b + 1 + data[1];
    if (n == 2 && b == 2) data[1] = 0;
    data[2] = n == 3 && b == 1 ? 0x107 : 7;
    atomicAdd(data + 3, 1);
    if (n == 4 && b == 3) data[3] = 0;
    if (n == 5 && b == 0) data[5] = __ldcg(data + 3);
    unsigned seen;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(data + 3) : "memory");
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" :: "l"(data + 4), "r"(seen) : "memory");
    if (n == 6 && b == 1) data[5] = __ldcg(data + 2);
    if (n == 7 && b == 1) __stcg(data + 2, 8);)",
              4, {0x04030201, 0, 7, 4, 4, 0},
              {"writes .* wrote", "byte 4 of", "byte 9 of", "atomically", "atomically", "byte 8 of", "byte 8 of"});
}

TEST_CASE("the warps of a block need a barrier between their accesses to global memory") {
  Words expected(128);
  for (std::uint32_t i = 0; i < 128; ++i) expected[i] = (i % 64 ^ 32) + 2;
  check_races(R"(
    unsigned* const own = data + 64 * b;
    __stcg(own + t, t + 1);
    if (n != 1) __syncthreads();
    const unsigned other = __ldcg(own + (t ^ 32));
    if (n != 2) __syncthreads();
    __stcg(own + t, other);
    if (t < 32) {
      if (n == 3) asm volatile("bar.arrive 1, 64;" ::: "memory");
      atomicAdd(own + t, 1);
      if (n != 3) asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      __stcg(own + t, __ldcg(own + t - 32) - 32);
    })",
              2, expected, {"with no barrier since", "with no barrier since", "atomically"});
}

TEST_CASE("a write races with every unordered reader, and not only with the last") {
  check_races(R"(
    const unsigned value = __ldcg(data);
    if (value != 0) __trap();
    if (n != 1) __syncthreads();
    if (t == 32) __stcg(data, 0);
    if (t == 0) data[1] = 1;)",
              1, {0, 1}, {"byte 0 of"});
}

TEST_CASE("cp.async reads global memory until its wait") {
  check_races(R"(
    extern __shared__ unsigned s[];
    unsigned* const own = data + 64 * b;
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" :: "r"((unsigned)__cvta_generic_to_shared(s + t)),
                 "l"(n == 1 ? data + t : own + t), "r"(t % 2 ? 4 : 2) : "memory");
    if (t % 2 == 0) ((short*)(own + t))[1] = 0;
    if (n != 2) asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    own[t ^ 32] = 5;)",
              2, Words(128, 5), {"of block", "read at PTX line \\d+ with a copy that has not been waited for"});
}

TEST_CASE("launches do not race with each other") {
  const Gpu gpu;
  CUfunction kernel = load(compile("data[blockIdx.x ^ n] += 1 + n;"));
  const CUdeviceptr data = upload({0, 0});
  for (int n = 0; n < 2; ++n) REQUIRE_OK(launch(kernel, data, n, 1, 2));
  CHECK(download(data, 2) == Words{3, 3});
}

TEST_CASE("races in global memory can be allowed") {
  const std::string cubin = compile("*data = blockIdx.x;");
  const auto result = [&] { return run(cubin, {0}, 0, 1, 0, 2).result; };
  {
    const attnjit::emulator::AllowGlobalRaces outer;
    {
      const attnjit::emulator::AllowGlobalRaces inner;
    }
    CHECK(result() == CUDA_SUCCESS);
  }
  const attnjit::emulator::AllowGlobalRaces declined(false);
  CHECK(result() == CUDA_ERROR_LAUNCH_FAILED);
  setenv("ATTNJIT_EMULATE_GLOBAL_RACES", "0", 1);
  CHECK(result() == CUDA_SUCCESS);
  unsetenv("ATTNJIT_EMULATE_GLOBAL_RACES");
}
