// Shows that the HIP emulator fails what is wrong, and runs what only it can.

#include <doctest/doctest.h>

#include "generator/gpu/skeletons.h"
#include "runtime/device_state.h"
#include "runtime/hip/runtime.h"
#include "tests/runtime/program_bench.h"
#include "tests/support/setting.h"
#include "tests/support/subject.h"

namespace attnjit::test {
namespace {

bool has_wave64() { return device().state()->backend->target().warp_size == 64; }

Workload small(const std::string& settings = "") {
  return make("dtype = f16\nmask = k <= q\n" + settings, "q_len=20,kv_len=150,heads=2,kv_heads=1,head_dim=64",
              Lengths::equal);
}

}  // namespace

TEST_SUITE_BEGIN("hip_emulator");

TEST_CASE("planted faults are found") {
  Subject subject(small(), {.family = "matrix", .config = "split=0,tile_q=32,warps=2,tile_k=32"});
  CHECK(subject.outcome("warp_sum<16>", "warp_sum<16>") == "");
  // The layouts, which the emulator has from another source than the generator.
  subject.check("group * sum_group_stride + element * sum_element_stride",
                has_wave64() ? "group + 4 * element" : "8 * group + element", "wrong result");
  if (has_wave64()) {
    subject.check("warp_sum<16>", "warp_sum<32>", "wrong result");
    subject.check("(k_idx < sequence.kv_len)", "(k_idx <= sequence.kv_len)",
                  "outside any allocation, in templates/hip/");
    subject.check("slots[stages];", "slots[stages + 20];", "static assertion failed");
    subject.check("if (column >= width) return;", "if (column >= width - 8) return;", "nothing has written");
    subject.check("[along * lane_groups]);", "[along * lane_groups + 9000]);", "beyond a shared variable");
  } else {
    subject.check("lane_group() == i ? own[word] : other", "i == 0 ? own[word] : other", "different operands");
    subject.check("__builtin_amdgcn_fence(__ATOMIC_RELEASE, \"workgroup\");", "", "a race");
    subject.check("if (warp_any(largest -", "if (lane_index() > 3 && warp_any(largest -", "threads diverge");
    subject.check("reinterpret_cast<GLOBAL u32*>(target_ + d)", "reinterpret_cast<GLOBAL u32*>(target_ + d + 1)",
                  "misaligned");
    subject.check("__builtin_amdgcn_sched_barrier(0)", "__builtin_amdgcn_s_sleep(0)", "lacks llvm.amdgcn.s.sleep");
  }
}

TEST_CASE("every barrier of the matrix family is needed, and missed when it is gone") {
  // Each size of wave takes half of them.
  const auto check = [](const Workload& workload, const char* config, const std::string& barrier, const char* without) {
    Subject(workload, {.family = "matrix", .config = config}).check(barrier, without, "shared memory");
  };
  const char* const key_warps = "split=0,tile_q=16,warps=2,tile_k=64,stages=2";
  if (has_wave64()) {
    check(small(), "split=0,stages=1", "(stages == 1) block_barrier();", "(false);");
    check(small(), key_warps, "block_barrier();\n\n    const Slice<", "const Slice<");
    check(make("dtype = f16\nrope = half", "q_len=128,kv_len=128,heads=1,head_dim=256", Lengths::equal),
          "tile_q=128,warps=8,column_warps=1,tile_k=32,slice=64,stages=2", "(prepares_queries) block_barrier();",
          "(false);");
  } else {
    check(small("rope = half"), key_warps, "});\n      warp_barrier();", "});");
    check(small(), key_warps, "pinned_lane();\n    block_barrier();", "pinned_lane();");
    check(small(), key_warps, "get(i); });\n    block_barrier();", "get(i); });");
  }
}

TEST_CASE("a grid too long for one launch goes in pieces") {
  const ProgramBench bench(0);
  const std::string source = R"(
#include "platform.h"
    struct Arguments { u32* counts; };
    constexpr int threads = 1024;
    KERNEL(count) {
      if (thread_index() == 0) arguments.counts[block_index() / 4194303] = block_index();
    })";
  const Step step{.name = "count",
                  .source = gpu::resolve_includes(source, "hip", ""),
                  .arguments = {{Argument::Kind::scratch}},
                  .grid = 2 * 4194303 + 1,
                  .threads = 1024};
  const Setting first_blocks("ATTNJIT_EMULATE_BLOCKS", "2");
  bench.launch(bench.plan({step}));
  const Words last_blocks = bench.read_workspace();
  CHECK(Words(last_blocks.begin(), last_blocks.begin() + 4) == Words{1, 4194304, 8388606, ProgramBench::untouched});
}

TEST_CASE("a failure is not left for the caller to find") {
  CHECK_THROWS_WITH_AS(device().allocate(std::size_t{1} << 60), doctest::Contains("hipMalloc failed"), Error);
  CHECK(hip::Runtime::get().library().function<int()>("hipGetLastError")() == 0);
  check_rejects([] { Device::open("hip:999"); }, "there is no hip:999");
}

TEST_SUITE_END();

}  // namespace attnjit::test
