// What only CUDA does with a hand-made program: graphs, clusters and tensor maps.

#include <algorithm>

#include "tests/gpu/graphs.h"
#include "tests/runtime/program_bench.h"

namespace attnjit::test {
namespace {

Argument size(std::int64_t value) { return {Argument::Kind::size, 0, value}; }

}  // namespace

TEST_SUITE_BEGIN("program_hopper");

TEST_CASE("a graph replays a fill and a clustered kernel in order") {
  const ProgramBench bench(0);
  Step count{.name = "count",
             .source = R"(extern "C" __global__ void count(unsigned* sum) { atomicAdd(sum, 1); })",
             .arguments = {{Argument::Kind::scratch}},
             .grid = 12,
             .cluster_size = 4};
  const Plan plan = bench.plan({fill_step({.bytes = 4, .value = 100}), count});
  const CapturedGraph graph([&](void* stream) { bench.launch(plan, stream); });
  CHECK(bench.read_workspace().front() == ProgramBench::untouched);
  for (int replay = 0; replay < 2; ++replay) {
    graph.launch();
    CHECK(bench.read_workspace().front() == 112);
  }

  count.grid = 6;
  CHECK_THROWS_WITH_AS(bench.launch(bench.plan({count})), doctest::Contains("do not divide a grid of 6"), Error);
  // Only the driver can refuse this, and so it was told the size.
  count.cluster_size = 16;
  const auto kernel = bench.backend().load(count, bench.backend().compile(count));
  CHECK_THROWS_WITH_AS(kernel->launch(std::array<std::uint64_t, 1>{}, 16, nullptr),
                       doctest::Contains("CUDA_ERROR_INVALID_CLUSTER_SIZE"), Error);
}

TEST_CASE("a tensor map counts elements of its type") {
  // Stores a box of 128 bytes from byte 128 of a row that has 192.
  const std::string source = R"(
    struct Arguments { unsigned long long out, extent, box, one, stride; };
    struct alignas(64) Map { unsigned long long words[16]; };
    extern "C" __global__ void store(const Arguments arguments, const __grid_constant__ Map map) {
      __shared__ alignas(1024) unsigned box[32];
      for (int i = 0; i < 32; ++i) box[i] = i;
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %2, %2}], [%3];"
                   :: "l"(&map), "r"(int(arguments.box)), "r"(0), "r"(unsigned(__cvta_generic_to_shared(box))) : "memory");
      asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    })";
  Words expected(ProgramBench::out_words, ProgramBench::untouched);
  for (std::uint32_t i = 0; i < 16; ++i) expected[32 + i] = i;
  for (const DType dtype : {DType::e4m3, DType::u16, DType::bf16, DType::f32, DType::i64}) {
    const ProgramBench bench(0);
    const auto bytes = static_cast<int>(size_of(dtype));
    bench.launch(bench.plan(
        {{.name = "store",
          .source = source,
          .arguments =
              {{Argument::Kind::tensor, bench.out()}, size(192 / bytes), size(128 / bytes), size(1), size(256)},
          .grid = 1,
          .tensor_maps = {{.condition = 3,
                           .address = 0,
                           .extents = {1, 3, 3, 3},
                           .stride_bytes = {4, 4, 4},
                           .box = {128 / bytes, 1, 1, 1},
                           .dtype = dtype}}}}));
    CHECK_MESSAGE(bench.read_out() == expected, name_of(dtype));
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
