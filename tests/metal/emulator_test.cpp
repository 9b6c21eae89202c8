// Shows that the emulator fails what is wrong, and runs the kernels in the ways that only it can.

#include <algorithm>

#include <doctest/doctest.h>

#include "support/errors.h"
#include "tests/support/helpers.h"
#include "tests/support/setting.h"
#include "tests/support/subject.h"

namespace attnjit::test {
namespace {

Workload small(const std::string& settings = "") {
  return make("dtype = bf16\nmask = k <= q\n" + settings, "q_len=20,kv_len=70,heads=2,kv_heads=1,head_dim=64",
              Lengths::equal);
}

}  // namespace

TEST_SUITE_BEGIN("metal_emulator");

TEST_CASE("planted faults are found") {
  Subject subject(small(), {.family = "simdgroup", .config = "split=0"});
  CHECK(subject.outcome("x + shuffle_xor(x, 8)", "x + shuffle_xor(x, 8)") == "");
  subject.check("x + shuffle_xor(x, 8)", "x + shuffle_xor(x, 2)", "wrong result");
  subject.check("(lane_index() >> 1 & 4) + (lane_index() & 1) * 2", "(lane_index() & 3) * 2", "wrong result");
  subject.check("(k_idx < sequence.kv_len)", "(k_idx <= sequence.kv_len)", "outside the buffers");
  subject.check("row_in(out_rows(", "row_in(q_rows(", "a store to a buffer that the encoder only reads");
  subject.check("(row + d);", "(row + d + 1);", "misaligned");
  subject.check("slice[slice_quads]", "slice[slice_quads - 4]", "beyond a shared variable");
  subject.check("slice[slice_quads]", "slice[4097]", "exceeds 32 KiB");
  subject.check("quad >= slice_width / 4 ||", "quad >= slice_width / 4 - 1 ||", "nothing has written");
  subject.check("mem_flags::mem_threadgroup", "mem_flags::mem_none", "a race");
  subject.check("block_barrier();  // The last", "if (warp_index() > 0) block_barrier();  //", "threads diverge");
  subject.check("x += shuffle_xor(", "if (x > 3) x += shuffle_xor(", "threads diverge");
  subject.check("to_weights(m, states[m]", "to_weights(m, states[m + row_blocks]", "beyond a local array");
  subject.check("index % per_sequence", "(index - 1) % per_sequence", "remainder");
  // The compiler's messages name the skeleton.
  subject.check("Scores scores = {};", "Scores scores = absent;", "templates/metal/matrices.metal:");
  subject.check("Scores scores = {};", "double scores;", "templates/metal/matrices.metal:");
}

TEST_CASE("every barrier is needed, and missed when it is gone") {
  // Those of a kind from `first`, to the end of the first kernel that has any. Those before are in functions of
  // gpu/block.h that it never calls.
  const auto check_barriers = [](const Workload& workload, const PlanOptions& options, const std::string& kind,
                                 int first, int count, int unused = 0) {
    Subject subject(workload, options);
    const std::string barrier = kind + "_barrier();";
    for (int i = first; i < first + count; ++i) {
      const std::string found = subject.outcome(barrier, ";", i);
      const bool is_missed =
          found.find("a race") != std::string::npos || found.find("nothing has written") != std::string::npos;
      CHECK_MESSAGE(is_missed, options.family << ", barrier " << i << ": " << found);
    }
    CHECK(subject.outcome(barrier, ";", first + count + unused) == "no such place");
  };
  check_barriers(small(), {.family = "simdgroup", .config = "split=0,column_simds=2"}, "block", 5, 3);
  check_barriers(small(), {.family = "vector", .config = "split=0"}, "block", 5, 2);
  const Workload with_carries =
      make("dtype = f32\nmask = k <= q", "q_len=20,kv_len=70,heads=2,kv_heads=1,head_dim=64", Lengths::equal);
  check_barriers(with_carries, {.family = "tensor", .config = "split=0,simds=2"}, "warp", 0, 5);
  check_barriers(small(), {.family = "vector", .config = "part_keys=32"}, "block", 2, 2, 1);  // Those of the schedule.
}

TEST_CASE("the lint refuses what Apple's compiler would") {
  const Backend& backend = *device().state()->backend;
  const auto verdict = [&](const std::string& declarations, const std::string& body) -> std::string {
    try {
      backend.load({.name = "probe", .threads = 32},
                   fmt::format("#include <metal_stdlib>\n{}\n[[kernel, max_total_threads_per_threadgroup(32)]] void "
                               "probe(constant int& given [[buffer(0)]]) {{\n  float x = given;\n  {}\n}}\n",
                               declarations, body));
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };
  CHECK(verdict("constant constexpr int n = 2;", "thread float* p = &x; bfloat y = bfloat(*p * n);") == "");
  for (const auto& [declarations, body, reason] : std::vector<std::array<const char*, 3>>{
           {"", "double y = x;", "no 'double'"},
           {"", "long long y = 0;", "no 'long long'"},
           {"", "float fragment = x;", "is a keyword"},
           {"", "given = 1;", "const-qualified"},
           {"", "float* p = &x;", "needs an address space"},
           {"void f(thread int& a, const float& b);", "", "needs an address space"},
           {"", "bfloat y = x;", "converts to bfloat"},
           {"", "device float* p = (device float*)&x;", "changes a pointer's address space"},
           {"constexpr int n = 2;", "", "constant address space"},
           {"struct A {\n  static constexpr int n = 2;\n};", "", "constant address space"},
           {"struct A {};\nstruct B : A {};", "", "derived classes"},
           {"", "metal::simd_sum(long(given));", "64-bit"},
           {"", "metal::min(given, 1u);", "ambiguous"},
           {"", "as_type<half>(x);", "size"},
           {"", "[]<class T>(T) {}(x);", "C++20"}}) {
    const std::string found = verdict(declarations, body);
    const bool is_refused = found.find(reason) != std::string::npos;
    CHECK_MESSAGE(is_refused, std::string(declarations) << body << " gives: " << found);
  }
}

TEST_CASE("matmul2d's kernel holds under another layout, unlike one that assumes the first") {
  Subject subject(small("score = s + k"), {.family = "tensor", .config = "split=0,simds=2"});
  const std::string asking = "int(index[1])";
  const std::string assuming = "(emulator_lane() >> 2 & 4) + (emulator_lane() >> 1 & 3) + (i >> 2 & 1) * 8";
  CHECK(subject.outcome(asking, assuming) == "");
  const Setting scattered("ATTNJIT_EMULATE_LAYOUT", "1");
  CHECK(subject.outcome(asking, asking) == "");
  CHECK(subject.outcome(asking, assuming) != "");
  subject.check("!tensor.is_valid_element(i)", "false", "is not valid");
}

TEST_CASE("a plan takes matmul2d only if it passes its self-check") {
  const auto family_taken = [] {
    const ScratchFolder cache;
    const Runner runner(Device::open("metal", {.cache_folder = cache.path.string()}), small());
    return runner.plan().choices().back().family;
  };
  CHECK(family_taken() == "tensor");
  const Setting misplaced("ATTNJIT_EMULATE_LAYOUT", "2");
  std::string warning;
  set_warning_handler([&](const std::string& message) { warning = message; });
  CHECK(family_taken() == "simdgroup");
  set_warning_handler({});
  CHECK(warning.find("'tensor' failed its self-check") != std::string::npos);
}

TEST_CASE("the skeletons need no infinities") {
  const Setting fast("ATTNJIT_EMULATE_FAST_MATH", "1");
  // Some rows see no key, and some none of their first tile.
  const Workload workload = make("dtype = f16\nmask = q > 60 and k > 3 * (q - 60)\nscore = 5 * tanh(99 * s)",
                                 "q_len=20,kv_len=70,heads=1,head_dim=64", Lengths::equal);
  Subject subject(workload, {.family = "vector", .config = "part_keys=32,simds=1"});
  CHECK(subject.outcome("sum_over_team", "sum_over_team") == "");
  Subject unsplit(workload, {.family = "vector", .config = "split=0"});
  unsplit.check("result : hidden_score()", "result : as_type<float>(minus_infinity_bits | item.first_slot)",
                "an infinity");
}

TEST_CASE("matmul2d needs the system, and on any GPU can be asked for") {
  CHECK(Device::open("metal").info().architecture == "apple10-metal4");
  {
    const Setting older("ATTNJIT_EMULATE_MACOS", "26.1");
    const Runner runner(Device::open("metal"), small());
    CHECK(runner.device().info().architecture == "apple10");
    check_rejects([&] { runner.plan({.family = "tensor"}); }, "macOS 26.2");
  }
  for (const auto& [name, value, reason] :
       {std::array{"ATTNJIT_EMULATE_MACOS", "14.7", "macOS 15"}, std::array{"ATTNJIT_EMULATE_FAMILY", "6", "an M1"}}) {
    const Setting too_old(name, value);
    CHECK_THROWS_WITH_AS(Device::open("metal"), doctest::Contains(reason), Error);
    CHECK(std::ranges::count(Device::list(), "metal", &DeviceInfo::id) == 0);
  }
  const Setting m4("ATTNJIT_EMULATE_FAMILY", "9");
  const Device older = Device::open("metal");
  CHECK(older.info().architecture == "apple9");
  CHECK(mismatch(small(), {.family = "tensor"}, older) == "");
}

TEST_CASE("the source with matmul2d refuses a deployment target for which it would be wrong") {
  const Setting target("ATTNJIT_EMULATE_TARGET", "26.0");
  const Runner runner(Device::open("metal"), small("sink = 1"));
  CHECK_THROWS_WITH_AS(runner.plan({.family = "tensor"}), doctest::Contains("deployment target of 26.2"), Error);
}

TEST_CASE("the system's version reaches the self-check's verdicts") {
  const Setting updated("ATTNJIT_EMULATE_MACOS", "26.4");
  CHECK(Device::open("metal").state()->backend->driver() == "Version 26.4");
}

TEST_SUITE_END();

}  // namespace attnjit::test
