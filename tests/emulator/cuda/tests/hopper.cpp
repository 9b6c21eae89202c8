// Hopper's asynchronous units. Each kernel is correct when n is 0, and has one planted fault for each other value.

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "harness.h"

namespace {

constexpr const char* prelude = R"(
  #define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
  #define PIN(d) for (float& value : d) asm volatile("" : "+f"(value) :: "memory")
  using u64 = unsigned long long;
  struct alignas(64) Map { char bytes[128]; };
  struct Arguments { Map in, out; unsigned* data; int n; };
  extern __shared__ __align__(1024) unsigned s[];

  __device__ unsigned at(unsigned byte) { return __cvta_generic_to_shared(s) + byte; }
  __device__ void init(unsigned bar, int count) { PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(bar), "r"(count)); }
  __device__ void arrive(unsigned bar) { PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(bar)); }
  __device__ void expect(unsigned bar, int bytes) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(bar), "r"(bytes));
  }
  __device__ bool poll(unsigned bar, int parity) {
    int over;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(over) : "r"(bar), "r"(parity) : "memory");
    return over;
  }
  __device__ void wait(unsigned bar, int parity) {
    for (const long long start = clock64(); !poll(bar, parity); __nanosleep(20)) {
      if (clock64() - start > 1 << 30) __trap();
    }
  }
  __device__ bool elected() {
    int chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
  }
  __device__ void load(unsigned to, const Map& map, int x, int y, unsigned bar) {
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3}], [%4], %5;", "r"(to), "l"(&map), "r"(x), "r"(y), "r"(bar), "l"(0x1000000000000000));
  }
  __device__ void store(const Map& map, int x, int y, unsigned from) {
    PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];",
        "l"(&map), "r"(x), "r"(y), "r"(from));
    PTX("cp.async.bulk.commit_group;");
  }
  __device__ u64 describe(unsigned start, u64 leading, u64 stride, u64 swizzle) {
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62;
  }
  __device__ void multiply(float (&d)[4], u64 a, u64 b, int adds) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %6, 0;"
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %5, p, 1, 1, 0, 0; }"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a), "l"(b), "r"(adds) : "memory");
  }
)";

/// The arguments of cuTensorMapEncodeTiled, for a tensor of 32-bit words.
struct Tensor {
  CUdeviceptr address = 0;
  std::vector<cuuint64_t> sizes;
  std::vector<cuuint64_t> strides;
  std::vector<cuuint32_t> box;
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMapFloatOOBfill fill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;

  CUresult encode(void* map) const {
    const std::vector<cuuint32_t> steps(sizes.size(), 1);
    return cuTensorMapEncodeTiled(static_cast<CUtensorMap*>(map), CU_TENSOR_MAP_DATA_TYPE_UINT32, sizes.size(),
                                  reinterpret_cast<void*>(address), sizes.data(), strides.data(), box.data(),
                                  steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                  fill);
  }
};

/// A kernel that has `in` and `data` on its input, and `out` and `results` on its output.
struct Experiment {
  unsigned threads;
  Words input;
  Tensor in;
  Tensor out;

  void check(const std::string& body, const Words& expected, const std::vector<std::string>& reports) {
    const std::string head = "extern \"C\" __global__ __launch_bounds__(" + std::to_string(threads) + R"(, 1)
      void hopper(const __grid_constant__ Arguments arguments, unsigned* results) {
        const Map &in = arguments.in, &out = arguments.out;
        unsigned* const& data = arguments.data;
        const int n = arguments.n, t = threadIdx.x;)";
    const std::string cubin = compile("", prelude + head + body + "}", "sm_90a");
    check_planted_faults([&](int n, int schedule) { return attempt(cubin, n, schedule, expected.size()); }, expected,
                         reports);
  }

  Outcome attempt(const std::string& cubin, int n, int schedule, std::size_t output_words) {
    const Gpu gpu("sm_90a", schedule);
    in.address = upload(input);
    out.address = upload(Words(output_words));
    struct {
      CUtensorMap in, out;
      CUdeviceptr data;
      int n;
    } arguments{{}, {}, in.address, n};
    if (!in.sizes.empty()) REQUIRE_OK(in.encode(&arguments.in));
    if (!out.sizes.empty()) REQUIRE_OK(out.encode(&arguments.out));
    std::array<void*, 2> parameters = {&arguments, &out.address};
    CUlaunchAttribute overlap{};
    overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{1, 1, 1, threads, 1, 1, 32 * 1024, nullptr, &overlap, 1};
    CUfunction kernel = load(cubin, "hopper");
    Outcome outcome = overhear([&] { return cuLaunchKernelEx(&config, kernel, parameters.data(), nullptr); });
    if (outcome.result == CUDA_SUCCESS) outcome.data = download(out.address, output_words);
    return outcome;
  }
};

/// A matrix of small integers in bf16.
struct Matrix {
  int rows;
  int columns;

  float at(int row, int column) const { return static_cast<float>((row * columns + column) * 37 % 101 % 9 - 4); }

  Words words() const {
    Words packed(rows * columns / 2);
    for (int i = 0; i < rows * columns; ++i)
      packed[i / 2] |= std::bit_cast<std::uint32_t>(at(0, i)) >> (i % 2 == 0 ? 16 : 0);
    return packed;
  }

  /// Its product with the transpose of its first 8 rows.
  Words product() const {
    Words result;
    for (int i = 0; i < rows * 8; ++i) {
      float sum = 0;
      for (int k = 0; k < columns; ++k) sum += at(i / 8, k) * at(i % 8, k);
      result.push_back(std::bit_cast<std::uint32_t>(sum));
    }
    return result;
  }
};

Words as_words(const std::vector<float>& values) {
  Words words;
  for (const float value : values) words.push_back(std::bit_cast<std::uint32_t>(value));
  return words;
}

Words counting(std::size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), 1);
  return words;
}

}  // namespace

TEST_CASE("a pipeline of bulk copies and wgmma") {
  const Matrix matrix{64, 320};
  Experiment{
      384, matrix.words(), {0, {160, 64}, {640}, {32, 64}, CU_TENSOR_MAP_SWIZZLE_128B}, {0, {8, 64}, {32}, {8, 64}}}
      .check(R"(
    const unsigned full = at(20480), empty = full + 16;
    volatile unsigned* const record = s + 5200;
    if (t == 0) {
      PTX("prefetch.tensormap [%0];", "l"(&in));
      for (int i = 0; i < 2; ++i) init(full + 8 * i, 1), init(empty + 8 * i, n == 1 ? 5 : 4);
      PTX("fence.mbarrier_init.release.cluster;");
    }
    if (n != 2) __syncthreads();
    PTX("griddepcontrol.wait;");
    if (t >= 128) {
      PTX("setmaxnreg.dec.sync.aligned.u32 128;");
      if (t / 32 != 4 || !elected()) return;
      for (int i = 0; i < 5; ++i) {
        if (n != 3) wait(empty + i % 2 * 8, i / 2 % 2 ^ 1);
        if (n != 3 && n != 4) record[i % 2] = i > 0;
        expect(full + i % 2 * 8, n == 5 ? 8208 : 8192);
        load(at(i % 2 * 8192), in, 32 * i, 0, full + i % 2 * 8);
      }
      return;
    }
    if (n == 6) PTX("setmaxnreg.inc.sync.aligned.u32 256;");
    PTX("setmaxnreg.inc.sync.aligned.u32 248;");
    float d[4] = {1, 2, 3, 4};
    for (int i = 0; i < 5; ++i) {
      if (n != 7 || i < 4) wait(full + i % 2 * 8, i / 2 % 2);
      const int adds = n == 3 || n == 4 || n == 7 || record[i % 2];
      PIN(d);
      if (n != 8) PTX("wgmma.fence.sync.aligned;");
      const u64 tile = describe(at(i % 2 * 8192 + (n == 9) * 32768), (n == 10) * (t & 32), 1024, 1);
      for (int k = 0; k < 4; ++k) multiply(d, tile + 2 * k, tile + 2 * k, adds || k > 0);
      PTX("wgmma.commit_group.sync.aligned;");
      PIN(d);
      if (n != 4) PTX("wgmma.wait_group.sync.aligned 1;");
      if (i > 0 && elected()) arrive(empty + (i - 1) % 2 * 8);
    }
    if (n != 11) PTX("wgmma.wait_group.sync.aligned 0;");
    PIN(d);
    float2* const staged = (float2*)(s + 4096) + t / 32 * 64 + t % 32;
    staged[0] = {d[0], d[1]};
    staged[32] = {d[2], d[3]};
    if (n != 12) PTX("fence.proxy.async.shared::cta;");
    PTX("bar.sync %0, %1;", "r"(1 + t / 128), "r"(128));
    if (t == 0) store(out, 0, 0, at(16384));
    if (n != 13 && n != 14) PTX("cp.async.bulk.wait_group.read 0;");
    PTX("bar.sync 1, 128;");
    if (n != 14) staged[0] = {};
    if (n == 15) record[-80] = 0;
    PTX("griddepcontrol.launch_dependents;");)",
             matrix.product(),
             {"lacks 1 of 5 arrivals", "initialised", "mbarrier", "may still be reading", "and 16 bytes",
              "waits for registers", "shared", "no wgmma.fence", "out-of-bounds", "disagree on a descriptor",
              "reads an accumulator", "no fence.proxy.async", "a bulk store of warp 0 may still be reading",
              "ends before a bulk store", "holds an mbarrier"});
}

TEST_CASE("cp.async and ordinary stores reach wgmma through a proxy fence") {
  const Matrix matrix{64, 32};
  Experiment{160, matrix.words(), {}, {}}.check(
      R"(
    const unsigned first = at(8192), second = first + 8;
    if (t == 0) init(first, 32), init(second, 32);
    __syncthreads();
    if (t >= 128) {
      const auto copy = [&](int half) {
        for (int row = t % 32; row < 64; row += 32) {
          for (int chunk = 2 * half; chunk < 2 * half + 2; ++chunk) {
            PTX("cp.async.cg.shared.global [%0], [%1], 16;", "r"(at(chunk * 1024 + row * 16)), "l"(data + row * 16 + chunk * 4));
          }
        }
      };
      copy(0);
      if (n != 1) PTX("cp.async.wait_all;");
      if (n != 2) PTX("fence.proxy.async;");
      arrive(first);
      copy(1);
      if (n == 3) PTX("cp.async.mbarrier.arrive.shared.b64 [%0];", "r"(second));
      if (n != 3) PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(second));
      return;
    }
    float d[4] = {};
    PIN(d);
    PTX("wgmma.fence.sync.aligned;");
    for (int half = 0; half < 2; ++half) {
      wait(first + 8 * half, 0);
      if (half == 1 && n != 4) PTX("fence.proxy.async;");
      const u64 tile = describe(at(half * 2048), 1024, 128, 0);
      multiply(d, tile, tile, 1);
    }
    PTX("wgmma.commit_group.sync.aligned;");
    PTX("wgmma.wait_group.sync.aligned 0;");
    PIN(d);
    for (int i = 0; i < 4; ++i) results[t / 32 * 128 + i / 2 * 64 + t % 32 * 2 + i % 2] = __float_as_uint(d[i]);)",
      matrix.product(), {"its wgmma reads", "no fence.proxy.async", "lacks 32 of 32", "cp.async wrote with no fence"});
}

TEST_CASE("ordinary accesses to a tile are ordered against the copies and the wgmma that use it") {
  const Matrix matrix{64, 16};
  Words expected = matrix.product();
  std::fill(expected.end() - 16 * 8, expected.end(), 0);
  Experiment{128, matrix.words(), {0, {8, 64}, {32}, {8, 64}, CU_TENSOR_MAP_SWIZZLE_32B}, {}}.check(
      R"(
    const unsigned bar = at(8192);
    volatile unsigned* const words = s;
    if (t == 0) init(bar, 1);
    float d[4] = {};
    for (int round = 0; round < 2; ++round) {
      if (n != 1 || round == 0) __syncthreads();
      if (t == 0) expect(bar, 2048), load(at(0), in, 0, 0, bar);
      if (n != 2) wait(bar, round);
      words[384 + t] = 0;
      if (n != 3) PTX("fence.proxy.async;");
      if (n != 4) __syncthreads();
      PIN(d);
      PTX("wgmma.fence.sync.aligned;");
      multiply(d, describe(at(0), 0, 256, 3), describe(at(0), 0, 256, 3), 0);
      PTX("wgmma.commit_group.sync.aligned;");
      PTX("wgmma.wait_group.sync.aligned 0;");
      PIN(d);
      if (n == 1) __syncthreads();
      if (words[t] == 1) __trap();
      if (n != 5) PTX("fence.proxy.async;");
    }
    for (int i = 0; i < 4; ++i) results[t / 32 * 128 + i / 2 * 64 + t % 32 * 2 + i % 2] = __float_as_uint(d[i]);)",
      expected,
      {"shared-memory race", "shared-memory race", "no fence.proxy.async", "shared-memory race",
       "its bulk load writes"});
}

TEST_CASE("a lane that polls lets the rest of its warp go on in the end") {
  Experiment{32, {7}, {}, {}}.check(R"(
    const unsigned bar = at(8192) + t % 2 * 8;
    if (t < 2) init(bar, 1);
    __syncwarp();
    if (t == 0) {
      wait(bar, 0);
      s[1] = s[0] + 1;
      arrive(bar + 8);
    } else if (t == 1) {
      s[0] = *data;
      if (n != 1) arrive(bar - 8);
      wait(bar, 0);
      *results = s[1];
    })",
                                    {8}, {"lacks 1 of 1 arrivals"});
}

TEST_CASE("wgmma holds its registers of A, and reads unwritten memory as NaN") {
  Words expected(256, std::bit_cast<std::uint32_t>(-32.0F));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (i % 8 == 7) expected[i] = 1;
  }
  Experiment{128, {0x3F803F80}, {}, {}}.check(
      R"(
    if (t < 64 && t / 4 % 8 != 7) s[t] = 0x40004000;
    PTX("fence.proxy.async;");
    __syncthreads();
    if (n == 1 && t >= 96) return;
    asm volatile("{ .reg .b32 a, one; .reg .f32 d<4>; .reg .pred p<4>;"
                 "setp.eq.b32 p2, %3, 2; setp.eq.b32 p3, %3, 3; mov.b32 one, %2; mov.b32 a, one;"
                 "wgmma.fence.sync.aligned; @p2 xor.b32 a, a, 1;"
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {d0, d1, d2, d3}, {a, a, a, a}, %4, 0, -1, 1, 0;"
                 "wgmma.commit_group.sync.aligned; mov.b32 a, one; @p3 mov.b32 a, 0; mov.b32 %0, d2; mov.b32 %1, d3;"
                 "wgmma.wait_group.sync.aligned 0; setp.nan.f32 p0, d3, d3; @p0 mov.b32 %1, 1; }"
                 : "=r"(results[2 * t]), "=r"(results[2 * t + 1]) : "r"(*data), "r"(n), "l"(describe(at(0), 128, 0, 0)));)",
      expected, {"skipped a wgmma", "last write of a register of A", "writes a register of A"});
}

TEST_CASE("a box is filled and clipped at the edges of its tensor") {
  // The load starts at (-4, -1) in 3 rows of 6 words, 8 apart. The store has room for 3 rows of 11 words, 12 apart.
  Words expected(48);
  for (int i = 0; i < 12; ++i) expected[(1 + i / 6) * 12 + 4 + i % 6] = i / 6 * 8 + i % 6 + 1;
  Experiment{32,
             counting(22),
             {0, {6, 3}, {32}, {16, 8}, CU_TENSOR_MAP_SWIZZLE_64B},
             {0, {11, 3}, {48}, {16, 8}, CU_TENSOR_MAP_SWIZZLE_64B}}
      .check(R"(
    if (t != 0) return;
    const unsigned bar = at(8192);
    init(bar, 1);
    if (poll(bar, 0)) __trap();
    expect(bar, 512);
    load(at(n == 1 ? 64 : n == 2 ? 32384 : 0), n == 3 ? *(const Map*)&data : in, n == 4 ? -3 : -4, -1, bar);
    wait(bar, 0);
    store(out, 0, n == 5 ? -1 : 0, at(n == 6 ? 512 : 0));
    PTX("cp.async.bulk.wait_group 0;");
    if (results[16] != 1) __trap();)",
             expected,
             {"alignment of 128", "512 bytes at shared byte 32384", "out-of-bounds", "multiple of 16 bytes",
              "cannot be negative", "unwritten"});
}

TEST_CASE("a box of four axes, a range, and stmatrix") {
  // Axis 1 steps over axis 3, so the load transposes 4x2 chunks. Then stmatrix transposes what ldmatrix reads.
  const Words input = counting(32);
  Words expected(32);
  for (int i = 0; i < 64; ++i) {
    const int chunk = i % 8 % 4 * 2 + i % 8 / 4;
    expected[i / 2] |= (input[chunk * 4 + i / 16] >> (i / 8 % 2 * 16) & 0xFFFF) << (i % 2 * 16);
  }
  Experiment{32, input, {0, {4, 4, 1, 2}, {32, 0, 16}, {4, 4, 1, 2}}, {}}.check(
      R"(
    const unsigned bar = at(8192);
    if (t == 0) {
      init(bar, 1);
      PTX("mbarrier.expect_tx.shared.b64 [%0], 128;", "r"(bar));
      PTX("cp.async.bulk.tensor.4d.shared::cta.global.tile.mbarrier::complete_tx::bytes [%0], [%1, {0, 0, 0, 0}], [%2];",
          "r"(at(0)), "l"(&in), "r"(bar));
      if (n == 1) load(at(128), in, 0, 0, bar);
      arrive(bar);
    }
    __syncwarp();
    if (n != 2) wait(bar, 0);
    unsigned held;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(held) : "r"(at(t * 16)) : "memory");
    PTX("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};", "r"(at(256 + t * 16)), "r"(held));
    PTX("fence.proxy.async;");
    if (n != 3) __syncwarp();
    if (t == 0) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;", "l"(results + (n == 4) * 4), "r"(at(256)));
    PTX("cp.async.bulk.commit_group;");
    PTX("cp.async.bulk.wait_group.read 0;");)",
      expected, {"another rank", "no wait for its phase", "wrote with no barrier", "not allocated"});
}

TEST_CASE("bulk reductions add from two buffers in turn") {
  // Round r adds (r + 1) * (t + 1) to sum t, except that the last sum gets only subnormals.
  std::vector<float> sums(64);
  for (int t = 0; t < 63; ++t) sums[t] = 15.0F * static_cast<float>(t + 1);
  Experiment{64, {0}, {}, {}}.check(
      R"(
    for (int round = 0; round < 5; ++round) {
      if (t == 0 && n != 1) PTX("cp.async.bulk.wait_group.read 1;");
      if (t == 0 && n == 1) PTX("cp.async.bulk.wait_group.read 2;");
      if (n != 2) __syncthreads();
      s[round % 2 * 64 + t] = t == 63 ? 1 : __float_as_uint((round + 1) * (t + 1));
      if (n != 3) PTX("fence.proxy.async.shared::cta;");
      if (n != 4) __syncthreads();
      if (t != 0) continue;
      PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;",
          "l"(results + (n == 5) + (n == 6) * 4), "r"(at(round % 2 * 256 + (n == 7) * 8 + (n == 8) * 32528)),
          "r"(n == 9 ? 248 : 256));
      if (n != 10) PTX("cp.async.bulk.commit_group;");
    }
    if (n == 11) PTX("cp.async.bulk.wait_group 1;");
    if (n != 11) PTX("cp.async.bulk.wait_group.read 0;");)",
      as_words(sums),
      {"a bulk store of warp 0 may still be reading", "shared", "no fence.proxy.async", "shared", "multiples of 16",
       "not allocated", "alignment of 16", "256 bytes at shared byte 32528", "multiples of 16",
       "a bulk store of warp 0 may still be reading", "ends before a bulk store"});
}

TEST_CASE("a wait for all but the newest group completes the older reductions") {
  Experiment{32, counting(4), {0, {4, 1}, {16}, {4, 1}}, {}}.check(R"(
    s[t] = __float_as_uint(2);
    PTX("fence.proxy.async;");
    __syncwarp();
    if (t != 0) return;
    for (int i = 0; i < 2; ++i) {
      PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 16;", "l"(results + 4 * i), "r"(at(0)));
      PTX("cp.async.bulk.commit_group;");
    }
    PTX("cp.async.bulk.wait_group 1;");
    results[8] = results[0];
    if (n == 1) PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group [%0, {0, 0}], [%1];", "l"(&in), "r"(at(0)));
    PTX("cp.async.bulk.wait_group 0;");)",
                                                                   as_words(std::vector<float>(9, 2)),
                                                                   {"only reductions of f32"});
}

TEST_CASE("bulk copies race in global memory until they are complete") {
  Experiment{64, {0}, {}, {}}.check(R"(
    const unsigned bar = at(8192);
    if (t == 0) init(bar, 1);
    s[t] = __float_as_uint(1);
    PTX("fence.proxy.async;");
    __syncthreads();
    if (t == 0) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;", "l"(results), "r"(at(0)));
    PTX("cp.async.bulk.commit_group;");
    if (n == 1) PTX("cp.async.bulk.wait_group.read 0;");
    if (n != 1) PTX("cp.async.bulk.wait_group 0;");
    if (n != 2) __syncthreads();
    if (t % 32 == 0) PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 256;", "l"(results), "r"(at(0)));
    PTX("cp.async.bulk.commit_group;");
    atomicAdd((float*)results + t, 1);
    if (n == 3) PTX("cp.async.bulk.wait_group.read 0;");
    if (n != 3) PTX("cp.async.bulk.wait_group 0;");
    PTX("fence.proxy.async;");
    __syncthreads();
    if (t == 0) {
      expect(bar, 256);
      PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];", "r"(at(256)), "l"(results), "r"(bar));
    }
    if (n == 4 && t == 63) results[t] = 0;
    wait(bar, 0);
    results[t] = __float_as_uint(2 * __uint_as_float(s[64 + t]));)",
                                    as_words(std::vector<float>(64, 8)),
                                    {"with a copy that has not been waited for", "global-memory race",
                                     "atomically wrote", "byte 252 of its allocation"});
}

TEST_CASE("a range is loaded on an mbarrier") {
  const Words input = counting(36);
  Experiment{32, input, {}, {}}.check(R"(
    const unsigned bar = at(8192);
    if (t == 0) {
      init(bar, 1);
      expect(bar, 128);
      PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
          "r"(at(16 + (n == 1) * 4)), "l"(data + 4 + (n == 2) + (n == 3) * 4), "r"(n == 4 ? 120 : n == 5 ? 112 : 128), "r"(bar));
    }
    __syncwarp();
    if (n != 6) wait(bar, 0);
    results[t] = s[4 + t];)",
                                      Words(input.begin() + 4, input.end()),
                                      {"alignment of 16", "multiples of 16", "not allocated", "multiples of 16",
                                       "and 16 bytes", "no wait for its phase"});
}

TEST_CASE("atomic sums of vectors") {
  Experiment{32, {0}, {}, {}}.check(R"(
    PTX("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};", "l"(results + (n == 1) * 2), "f"(1.f), "f"(2.f), "f"(3.f), "f"(4.f));
    const float2 old = atomicAdd((float2*)results + 2, {1, 2});
    atomicAdd((float2*)results + 3, old);)",
                                    as_words({32, 64, 96, 128, 32, 64, 496, 992}), {"misaligned"});
}

TEST_CASE("wgmma transposes both operands in shared memory") {
  // The tile is 32 rows of k by 64 columns. A is all of its transpose, and B its first 8 columns.
  const Matrix matrix{32, 64};
  std::vector<float> expected(64 * 8);
  for (int i = 0; i < 64 * 8 * 32; ++i) expected[i / 32] += matrix.at(i % 32, i / 256) * matrix.at(i % 32, i / 32 % 8);
  Experiment{128, matrix.words(), {0, {32, 32}, {128}, {32, 32}, CU_TENSOR_MAP_SWIZZLE_128B}, {}}.check(
      R"(
    const unsigned bar = at(8192);
    if (t == 0) init(bar, 1), expect(bar, 4096), load(at(0), in, 0, 0, bar);
    __syncthreads();
    if (n != 1) wait(bar, 0);
    float d[4] = {};
    PIN(d);
    PTX("wgmma.fence.sync.aligned;");
    for (int k = 0; k < 2; ++k) {
      asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 1, 1;"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(describe(at(2048 * k), 0, 1024, 1)) : "memory");
    }
    PTX("wgmma.commit_group.sync.aligned;");
    PTX("wgmma.wait_group.sync.aligned 0;");
    PIN(d);
    for (int i = 0; i < 4; ++i) results[t / 32 * 128 + i / 2 * 64 + t % 32 * 2 + i % 2] = __float_as_uint(d[i]);)",
      as_words(expected), {"its wgmma reads"});
}

TEST_CASE("stmatrix stores four matrices, as they are or transposed") {
  // Element (row, column) of matrix m is 64 m + 8 row + column, and lane l supplies row 31 - l of the output.
  Words expected(256);
  for (std::uint32_t i = 0; i < 512; ++i) {
    const std::uint32_t lane = 31 - i / 8 % 32;
    const std::uint32_t element = lane / 8 * 64 + (i < 256 ? lane % 8 * 8 + i % 8 : i % 8 * 8 + lane % 8);
    expected[i / 2] |= element << (i % 2 * 16);
  }
  Experiment{32, {0}, {}, {}}.check(R"(
    const unsigned pair = 2 * t * 0x10001 + 0x10000, step = 64 * 0x10001, row = at((31 - t) * 16 + (n == 1) * 8);
    #define STORE(form, to) PTX("stmatrix.sync.aligned.m8n8.x4" form ".shared.b16 [%0], {%1, %2, %3, %4};", \
        "r"(to), "r"(pair), "r"(pair + step), "r"(pair + 2 * step), "r"(pair + 3 * step))
    STORE("", row);
    STORE(".trans", row + 512);
    if (n != 2) __syncwarp();
    for (int i = t; i < 256; i += 32) results[i] = s[i];)",
                                    expected, {"alignment of 16", "wrote with no barrier"});
}

TEST_CASE("tensor maps keep to the driver's constraints") {
  const Gpu gpu("sm_90a");
  const CUdeviceptr address = upload({0});
  std::array<CUtensorMap, 2> maps{};
  const Tensor valid{address, {32, 8}, {128}, {32, 8}, CU_TENSOR_MAP_SWIZZLE_128B};
  CHECK(valid.encode(maps.data()) == CUDA_SUCCESS);
  CHECK(overhear([&] { return valid.encode(&maps[0].opaque[1]); }).result == CUDA_ERROR_INVALID_VALUE);
  const std::pair<Tensor, std::string> cases[] = {
      {{address + 8, {32, 8}, {128}, {32, 8}}, "aligned to 16"},
      {{address, {4, 1, 1, 1, 1, 1}, {16, 16, 16, 16, 16}, {4, 1, 1, 1, 1, 1}}, "rank"},
      {{address, {32, 0}, {128}, {32, 8}}, "size of axis 1"},
      {{address, {32, 8}, {136}, {32, 8}}, "stride of axis 1"},
      {{address, {32, 1}, {cuuint64_t{1} << 40}, {32, 8}}, "stride of axis 1"},
      {{address, {32, 8}, {128}, {32, 257}}, "box side of axis 1"},
      {{address, {32, 8}, {128}, {6, 8}}, "multiple of 16 bytes"},
      {{address, {32, 8}, {128}, {32, 8}, CU_TENSOR_MAP_SWIZZLE_64B}, "wider than the swizzle"},
      {{address, {32, 8}, {128}, {32, 8}, {}, CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA}, "only floats"}};
  for (const auto& [tensor, report] : cases) {
    const Outcome outcome = overhear([&] { return tensor.encode(maps.data()); });
    INFO(outcome.report);
    CHECK(outcome.result == CUDA_ERROR_INVALID_VALUE);
    CHECK(outcome.report.find(report) != std::string::npos);
  }
}
