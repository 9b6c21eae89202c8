// What generator/gpu offers to every platform, on the GPU, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <algorithm>

#include <doctest/doctest.h>

#include "generator/gpu/portable.h"
#include "simple_family.h"
#include "support/errors.h"
#include "tests/gpu/platform.h"
#include "tests/support/programs.h"
#include "tuner/reference/scorer.h"

namespace attnjit::test {
namespace {

// These sum `score` at `s = 1` over the rows that see a key, which is the shape of a pass that computes dK and dV.

constexpr std::string_view cxx_column_sums = R"(#include "gpu/key_work.h"
KERNEL(column_sums) {
  pdl_wait();
  const KeyItem item(arguments, block_index());
  if (item.is_idle()) return;
  const THREAD Sequence& sequence = item.sequence;
  const int k_idx = item.first_key + thread_index();
  const Column column = load_column(arguments, sequence, k_idx);
  float sum = 0;
  QueryWalk walk(arguments, item);
  for (auto tile = walk.next(arguments, item); tile.exists(); tile = walk.next(arguments, item)) {
    for (int r = 0; r < tile_tokens * group; ++r) {
      const int h = item.kv_head * group + r % group;
      const int q_idx = tile.first() + r / group;
      if (tile.is_full() || (q_idx < sequence.q_len && mask(arguments, sequence, column, h, q_idx)))
        sum += score(arguments, sequence, column, h, q_idx, 1);
    }
  }
  if (key_exists(arguments, sequence, k_idx))
    reinterpret_cast<GLOBAL float*>(sums(arguments))[(sequence.b * (heads / group) + item.kv_head) * most_keys + k_idx] = sum;
}
)";

constexpr std::string_view wgsl_column_sums = R"(#include "webgpu/key_work.wgsl"
fn run(workgroup: i32, thread: i32) {
  if !enter_key_item(workgroup, thread) { return; }
  let k_idx = item.first_key + thread;
  let column = load_column(k_idx);
  var sum = 0f;
  for (var walk = next_run(thread, 0); walk.tiles.begin < walk.tiles.end; walk = next_run(thread, walk.tiles.end)) {
    for (var q_idx = walk.tiles.begin * tile_tokens; q_idx < min(walk.tiles.end * tile_tokens, sequence.q_len); q_idx++) {
      for (var h = item.kv_head * group; h < (item.kv_head + 1) * group; h++) {
        if walk.full || mask(column, h, q_idx) { sum += score(column, h, q_idx, 1); }
      }
    }
  }
  if item.keys.x <= k_idx && k_idx <= item.keys.y && key_mapped(k_idx) {
    workspace[sums() + (sequence.b * (heads / group) + item.kv_head) * most_keys + k_idx] = bitcast<u32>(sum);
  }
}
)";

constexpr int most_keys = 1024;

std::vector<float> reference_column_sums(const HostBinding& host) {
  const Problem& problem = host.problem();
  const Geometry& geometry = problem.geometry;
  const std::int64_t batch = Size(Symbol::batch).evaluate(host.binding());
  std::vector<float> sums(static_cast<std::size_t>(batch * geometry.kv_heads * most_keys));
  reference::Scorer scorer(host);
  for (std::int64_t outer = 0; outer < (problem.modes().q_layout == Layout::dense ? batch : 1); ++outer) {
    for (std::int64_t row = 0; row < Size(Symbol::q_tokens).evaluate(host.binding()) * geometry.heads; ++row) {
      const std::int64_t head = row % geometry.heads;
      const auto query = scorer.query(outer, row / geometry.heads, head);
      if (!query) continue;
      const auto first =
          (static_cast<std::int64_t>(query->variables[Var::b]) * geometry.kv_heads + head / geometry.group()) *
          most_keys;
      REQUIRE(query->kv_len <= most_keys);
      for (std::int64_t k_idx = query->first_key; k_idx < query->kv_len; ++k_idx) {
        if (const auto key = scorer.visible_key(*query, k_idx))
          sums[static_cast<std::size_t>(first + k_idx)] += static_cast<float>(scorer.score_of(1, *query, *key));
      }
    }
  }
  return sums;
}

void check_column_sums(const std::string& spec) {
  INFO(spec);
  ProgramRunner runner(device(), make(spec, "batch=3,q_len=150,kv_len=200,heads=4,kv_heads=2,head_dim=8"));
  const std::vector<float> expected = reference_column_sums(runner.host());
  const auto bytes = static_cast<std::int64_t>(4 * expected.size());
  gpu::AttentionSteps steps(platform(), runner.request(), Config::parse("split=0,part_keys=0"),
                            {.rows = {2, 2}, .tile_keys = 32, .threads = 32, .along = Along::queries});
  Program& start = steps.context().program;
  const Size sums = start.reserve(bytes);
  start.steps.push_back(fill_step({.offset = sums, .bytes = bytes}));
  const Program program = steps.finish("column_sums", [&](gpu::Source& source) {
    source.add_constant("most_keys", most_keys);
    source.add_memory("sums", sums);
    source.add(is_wgsl() ? wgsl_column_sums : cxx_column_sums);
  });
  const std::vector<float> workspace = runner.workspace_after(program);
  const auto first = workspace.begin() + sums.evaluate(runner.host().binding()) / 4;
  CHECK(std::ranges::count(expected, 0) < std::ssize(expected) - 100);
  CHECK(std::equal(expected.begin(), expected.end(), first));
}

}  // namespace

TEST_SUITE_BEGIN("platforms");

TEST_CASE("a walk along the queries meets every visible pair once, in every layout") {
  // Whole scores, so that the sums are exact. They have terms of the key alone, which the walk hoists.
  const std::string score = "score = s + k * k % 11 + (q + h) % 3\n";
  check_column_sums(score + "mask = k <= q");
  check_column_sums(score + "mask = k <= q and q - k < 40\nkv_layout = ring");
  check_column_sums(score + "mask = k // 32 == q // 32 or q < 3\nq_layout = ragged\nkv_layout = ragged");
  check_column_sums(score + "mask = k > q + 9 * h\nq_layout = ragged\nkv_layout = paged");
  check_column_sums("tensor doc: int[batch, kv_len] = k_idx // 37\n" + score + "mask = doc[b, q] == doc[b, k]");
}

TEST_CASE("the family of docs/adding-a-family.md is right") {
  if (is_wgsl()) {
    MESSAGE("skipped: its skeleton is C++");
    return;
  }
  const gpu::SimpleFamily family(platform());
  for (const auto& [spec, shape, config] : std::vector<std::array<const char*, 3>>{
           {"mask = k <= q\nsink = 0.5\nrope = half", "batch=2,q_len=21,kv_len=70,heads=4,kv_heads=2,head_dim=40",
            "tile_q=3"},
           {"dtype = f16\nkv_dtype = q8_0\nkv_layout = paged", "batch=2,q_len=1,kv_len=150,heads=2,head_dim=32",
            "part_keys=64"},
           {"normalize = none\nscore = s * s", "q_len=5,kv_len=40,heads=1,head_dim=8", ""}}) {
    ProgramRunner runner(device(), make(spec, shape));
    CHECK(family.objection(runner.request()) == "");
    CHECK_MESSAGE(runner.outcome(runner.build(family, config)) == "", spec);
  }
}

TEST_CASE("the families in plain f32 run on every C++ platform") {
  if (is_wgsl()) {
    MESSAGE("skipped: their skeletons are C++");
    return;
  }
  const std::string shape = "batch=2,q_len=3,kv_len=150,heads=4,kv_heads=2,head_dim=16";
  const auto outcome = [&](const Family& family, const std::string& spec, const std::string& config) {
    ProgramRunner runner(device(), make(spec, shape));
    return runner.outcome(runner.build(family, config));
  };
  CHECK(outcome(gpu::PortableFamily(platform()), "mask = k <= q", "") == "");
  CHECK(outcome(gpu::SparsemaxFamily(platform()), "normalize = sparsemax\nmask = k <= q", "warps=2") == "");
  CHECK(outcome(gpu::IndexerFamily(platform()), "kind = indexer\ntop_k = 9\nblock = 4", "warps=2,part_keys=64") == "");
}

TEST_SUITE_END();

}  // namespace attnjit::test
