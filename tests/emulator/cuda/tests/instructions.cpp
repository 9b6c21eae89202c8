#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>

#include "harness.h"

namespace {

Words results(const std::string& cubin, const Words& data, int n, unsigned threads, int schedule = 0) {
  const Outcome outcome = run(cubin, data, n, threads, schedule);
  REQUIRE_MESSAGE(outcome.result == CUDA_SUCCESS, outcome.report);
  return outcome.data;
}

}  // namespace

TEST_CASE("single instructions at their edges") {
  // Each leaves its answer in r.
  const std::pair<std::string, std::uint32_t> cases[] = {
      {"mul.hi.s32 r, -2, 0x40000001", 0xFFFFFFFF},
      {"div.s32 r, -7, 2", -3},
      {"rem.s32 r, 0x80000000, -1", 0},
      {"mad.wide.s32 d, -3, 5, 1; mov.b64 {_, r}, d", -1},
      {"add.cc.u32 r, -1, 1; addc.u32 r, 4, 0", 5},
      {"shr.s32 r, -8, 40", -1},
      {"shl.b32 r, 1, 32", 0},
      {"shr.s16 h, 0x8000, 3; cvt.s32.s16 r, h", -4096},
      {"bfe.s32 r, 0xF80, 4, 4", -8},
      {"bfi.b32 r, 0xAB, -1, 8, 4", 0xFFFFFBFF},
      {"prmt.b32 r, 0x33228100, 0x77665544, 0x9740", 0xFF774400},
      {"lop3.b32 r, 0xF0, 0xCC, 0xAA, 0x6A", 0x6A},
      {"shf.l.wrap.b32 r, 0x80000000, 1, 33", 3},
      {"brev.b32 r, 6; clz.b32 r, r", 1},
      {"bmsk.clamp.b32 r, 28, 8", 0xF0000000},
      {"cvta.shared.u64 d, 1024; isspacep.shared p, d; selp.b32 r, 1, 2, p", 1},
      {"mov.b32 r, 5; table: .branchtargets one, two; brx.idx 1, table; one: mov.b32 r, 0; two: add.s32 r, r, 1", 6},
      {"bfind.s32 r, -5", 2},
      {"cvt.sat.u8.s32 r, 300", 255},
      {"cvt.rmi.s32.f32 r, -1.5", -2},
      {"cvt.rzi.s32.f32 r, 0f7F800000", 0x7FFFFFFF},
      {"cvt.rz.f32.u32 r, -1", 0x4F7FFFFF},
      {"cvt.rn.f32.u64 r, 0x8000008000000001", 0x5F000001},
      {"cvt.rn.f16x2.f32 r, 65520.0, 0f33800000", 0x7C000001},
      {"cvt.rn.bf16x2.f32 r, 0f3F808000, 0f3F818000", 0x3F803F82},
      {"cvt.rn.satfinite.e4m3x2.f32 h, 1000.0, -1.0; cvt.rn.f16x2.e4m3x2 r, h", 0x5F00BC00},
      {"cvt.rn.satfinite.e5m2x2.f32 h, 1.25, 0f7F800000; cvt.u32.u16 r, h", 0x3D7B},
      {"mov.b32 r, 0x40003C00; fma.rn.f16x2 r, r, r, r", 0x46004000},
      {"fma.rp.f32 r, 1.0, 1.0, 0f00800000", 0x3F800001},
      {"mul.ftz.f32 r, 0f00800000, 0.5", 0},
      {"max.f32 r, 0f7FC00000, 2.0", 0x40000000},
      {"min.f32 r, 0f00000000, 0f80000000", 0x80000000},
      {"ex2.approx.ftz.f32 r, 0fFF800000", 0},
      {"setp.ltu.f32 p, 0f7FC00000, 1.0; selp.b32 r, 1, 2, p", 1},
      {"setp.ne.f32 p, 0f7FC00000, 1.0; selp.b32 r, 1, 2, p", 2},
  };
  std::string ptx = ".target sm_89\n.entry kernel(.param .u64 data) { .reg .b64 out; ld.param.u64 out, [data];";
  for (const auto& [code, expected] : cases) {
    ptx += "{ .reg .b32 r; .reg .b16 h; .reg .b64 d; .reg .pred p;" + code + "; st.global.b32 [out], r; }";
    ptx += "add.u64 out, out, 4;";
  }
  const Words found = results(ptx + "}", Words(std::size(cases)), 0, 1);
  for (std::size_t i = 0; i < found.size(); ++i) CHECK_MESSAGE(found[i] == cases[i].second, cases[i].first);
}

TEST_CASE("libdevice functions agree with the host's") {
  const std::string cubin = compile(R"(
    float* out = (float*)data + 8 * t;
    const float x = out[0];
    out[0] = expf(-x), out[1] = exp2f(-x), out[2] = logf(x), out[3] = log2f(x), out[4] = tanhf(x);
    out[5] = powf(x, 1.7f), out[6] = sinf(x) + 2, out[7] = cosf(x) + sin(x * 1e9) + 3;)");
  Words data(8 * 32);
  for (std::size_t i = 0; i < 32; ++i) data[8 * i] = std::bit_cast<std::uint32_t>(0.01F * std::pow(2.1F, float(i)));
  const Words found = results(cubin, data, 0, 32);
  for (std::size_t i = 0; i < found.size(); ++i) {
    const double x = std::bit_cast<float>(data[i / 8 * 8]);
    const double exact[] = {std::exp(-x),    std::exp2(-x),
                            std::log(x),     std::log2(x),
                            std::tanh(x),    std::pow(x, double{1.7F}),
                            std::sin(x) + 2, std::cos(x) + std::sin(x * 1e9) + 3};
    CAPTURE(i);
    // CUDA promises 4 units in the last place or better for each.
    CHECK(std::abs(std::bit_cast<float>(found[i]) - exact[i % 8]) <= 0x1p-21 * std::abs(exact[i % 8]) + 0x1p-149);
  }
}

TEST_CASE("diverged lanes meet again, through loops, calls and early exits") {
  const std::string cubin = compile(R"(
    __shared__ unsigned total;
    if (t == 0) total = 0;
    if (t >= n) return;
    __syncthreads();
    int steps = 0;
    for (int x = t + 1; x != 1; ++steps) x = next(x);
    const unsigned live = t < 32 ? ~0u : 0xFFu;
    atomicAdd(&total, weights[t % 3]);
    data[t] = __shfl_xor_sync(live, steps, 1);
    data[40 + t] = __ballot_sync(live, t % 4 == 0) + __reduce_max_sync(live, t) + __syncthreads_count(t % 2);
    data[80 + t] = total;)",
                                    "__constant__ int weights[] = {1, 10, 100};"
                                    "__device__ __noinline__ int next(int x) { return x % 2 ? 3 * x + 1 : x / 2; }");
  Words expected(120, 14 + 130 + 1300);
  for (int t = 0; t < 40; ++t) {
    expected[t] = 0;
    for (int x = (t ^ 1) + 1; x != 1; ++expected[t]) x = x % 2 != 0 ? 3 * x + 1 : x / 2;
    expected[40 + t] = (t < 32 ? 0x11111111 + 31 : 0x11 + 39) + 20;
  }
  for (int schedule = 0; schedule < 4; ++schedule) CHECK(results(cubin, Words(120), 40, 96, schedule) == expected);
}

TEST_CASE("shuffles and votes keep to their segments") {
  const std::string cubin = compile(R"(
    data[t] = __shfl_up_sync(~0u, t, 3, 8);
    data[32 + t] = __shfl_down_sync(~0u, t, 3, 16);
    data[64 + t] = __shfl_sync(~0u, t, 5, 4);
    const unsigned half = 0xFFFFu << (t & 16);
    data[96 + t] = __any_sync(half, t == 3) + 2 * __all_sync(half, t > 3) + 4 * __reduce_add_sync(half, t);)");
  Words expected(128);
  for (int t = 0; t < 32; ++t) {
    expected[t] = t % 8 >= 3 ? t - 3 : t;
    expected[32 + t] = t % 16 < 13 ? t + 3 : t;
    expected[64 + t] = t / 4 * 4 + 1;
    expected[96 + t] = t < 16 ? 1 + 4 * 120 : 2 + 4 * 376;
  }
  CHECK(results(cubin, Words(128), 0, 32) == expected);
}

TEST_CASE("match.any finds the members that hold the same value") {
  const std::string cubin = compile(R"(
    data[t] = __match_any_sync(~0u, t % 4);
    data[32 + t] = __match_any_sync(0xFFFFu << (t & 16), (t % 2ull << 32) + n);
    if (t >= 24) return;
    data[64 + t] = __match_any_sync(~0u, n);)");
  Words expected(96);
  for (int t = 0; t < 32; ++t) {
    expected[t] = 0x11111111U << t % 4;
    expected[32 + t] = 0x5555U << (t % 2 + (t & 16));
    expected[64 + t] = t < 24 ? 0xFFFFFF : 0;
  }
  CHECK(results(cubin, Words(96), 0, 32) == expected);
}

TEST_CASE("atomic sums of f32 flush subnormals in global memory only") {
  const std::string cubin = compile(R"(
    __shared__ float tiny;
    float* const sums = (float*)data;
    if (t == 0) tiny = 0;
    __syncthreads();
    asm volatile("red.global.add.f32 [%0], %1;" :: "l"(sums), "f"(float(t)));
    asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" :: "l"(sums + 1), "f"(0.5f));
    float old;
    asm volatile("atom.relaxed.gpu.global.add.f32 %0, [%1], %2;" : "=f"(old) : "l"(sums + 2), "f"(1.0f));
    atomicAdd(sums + 3, old);
    atomicAdd(sums + 4, __uint_as_float(1));
    atomicAdd(&tiny, __uint_as_float(1));
    __syncthreads();
    if (t == 0) sums[5] = tiny;)");
  const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
  for (int schedule = 0; schedule < 4; ++schedule)
    CHECK(results(cubin, Words(6), 0, 64, schedule) == Words{bits(2016), bits(32), bits(64), bits(2016), 0, 64});
}

TEST_CASE("ldmatrix and mma.sync multiply matrices") {
  const std::string cubin = compile(R"(
    __shared__ __align__(16) unsigned short s[2][16][16];
    for (int i = t; i < 512; i += 32) {
      if (n == 0) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(s[i / 256][i / 16 % 16][i % 16]) : "f"(float(data[i])));
      if (n != 0) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(s[i / 256][i / 16 % 16][i % 16]) : "f"(float(data[i])));
    }
    __syncwarp();
    unsigned a[4], b[2];
    float c[4] = {1, 1, 1, 1};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "l"(&s[0][t % 16][t / 16 * 8]) : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0,%1}, [%2];"
        : "=r"(b[0]), "=r"(b[1]) : "l"(s[1][t % 16]) : "memory");
    #define MMA(shape, inputs) asm volatile("mma.sync.aligned." shape ".f32 {%0,%1,%2,%3}," inputs ",{%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if (n == 0) MMA("m16n8k16.row.col.f32.bf16.bf16", "{%4,%5,%6,%7},{%8,%9}");
    if (n == 1) MMA("m16n8k16.row.col.f32.f16.f16", "{%4,%5,%6,%7},{%8,%9}");
    if (n == 2) MMA("m16n8k8.row.col.f32.f16.f16", "{%4,%5},{%8}");
    if (n == 2) MMA("m16n8k8.row.col.f32.f16.f16", "{%6,%7},{%9}");
    for (int i = 0; i < 4; ++i) data[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = c[i];)");
  Words data(512);
  for (std::uint32_t i = 0; i < 512; ++i) data[i] = i * i % 101;
  Words expected = data;
  std::fill_n(expected.begin(), 128, 1);
  for (int i = 0; i < 128 * 16; ++i)
    expected[i / 16] += data[i / 128 * 16 + i % 16] * data[256 + i % 16 * 16 + i / 16 % 8];
  for (int n = 0; n < 3; ++n) CHECK(results(cubin, data, n, 32) == expected);
}
