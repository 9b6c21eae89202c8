// The split-KV schedule, on the GPU, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <algorithm>
#include <bit>
#include <numeric>

#include <doctest/doctest.h>

#include "generator/gpu/attention.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "tests/gpu/platform.h"
#include "tests/support/programs.h"

namespace attnjit::test {
namespace {

constexpr int multiprocessors = 132;
constexpr int tile_keys = 64;

// These count the key tiles of each block's items.

constexpr std::string_view cxx_count_tiles = R"(#include "gpu/work.h"
KERNEL(count_tiles) {
  pdl_wait();
  int tiles = 0;
  WorkItem item(arguments, block_index());
  for (bool more = !item.is_idle(); more; more = next_item(arguments, item)) tiles += item.walk_end(arguments) - item.walk_begin();
  if (thread_index() == 0) reinterpret_cast<GLOBAL int*>(counts(arguments))[block_index()] = tiles;
}
)";

constexpr std::string_view wgsl_count_tiles = R"(#include "webgpu/for_each_item.wgsl"
var<private> counted: i32;
fn run_item(workgroup: i32, thread: i32) { counted += item.keys.end - item.keys.begin; }
fn run(workgroup: i32, thread: i32) {
  counted = 0;
  for_each_item(workgroup, workgroup, thread);
  if thread == 0 { workspace[counts() + workgroup] = u32(counted); }
}
)";

void check_balance(int batch, int head_tiles, Lengths lengths) {
  INFO("batch " << batch << ", " << head_tiles << " head tiles, "
                << std::string(lengths == Lengths::equal ? "equal" : "uneven"));
  const std::string shape =
      fmt::format("batch={},q_len=1,kv_len=4000,heads={},kv_heads=1,head_dim=1", batch, head_tiles);
  const Workload workload = make("dtype = f16\nkv_layout = paged", shape + ",page_size=1024", Lengths::equal);
  if (lengths == Lengths::uneven)
    fill(workload.inputs.at("kv_lens"), [&](std::int64_t b) { return stable_hash(std::to_string(b * batch)) % 4000; });
  ProgramRunner runner(device(), workload);
  Target target = runner.request().target;
  target.workers = multiprocessors;
  gpu::AttentionSteps steps(platform(), {runner.request().problem, target, Phase::decode},
                            Config::parse("split=1,part_keys=0"),
                            {.rows = {1, 1}, .tile_keys = tile_keys, .threads = platform().warp_size});
  const Size counts = steps.context().program.reserve(4 * multiprocessors);
  Program program = steps.finish("count_tiles", [&](gpu::Source& source) {
    source.add_memory("counts", counts);
    source.add(is_wgsl() ? wgsl_count_tiles : cxx_count_tiles);
  });
  program.steps.pop_back();  // There is nothing to combine.
  const std::vector<float> workspace = runner.workspace_after(program);
  std::vector<int> tiles(multiprocessors);
  const auto first = workspace.begin() + counts.evaluate(runner.host().binding()) / 4;
  std::transform(first, first + multiprocessors, tiles.begin(), [](float word) { return std::bit_cast<int>(word); });

  std::int64_t expected = 0;
  for (int b = 0; b < batch; ++b)
    expected += head_tiles * ceil_div(static_cast<std::int64_t>(workload.inputs.at("kv_lens").get(b)), tile_keys);
  CHECK(std::reduce(tiles.begin(), tiles.end()) == expected);
  // With less work, the last tile of a load alone could be a tenth of it.
  const double mean = static_cast<double>(expected) / multiprocessors;
  CHECK(std::ranges::max(tiles) <= (mean >= 16 ? 1.1 * mean : std::max(mean + 2, 5.0)));
}

/// Of the plan's steps, those that a launch would run.
std::vector<std::string> launched_steps(const std::string& shape) {
  const ProgramRunner runner(device(), make("dtype = f16", shape + ",heads=2,head_dim=16"));
  std::vector<std::string> names;
  for (const Step& step : runner.build({}).steps) {
    if (step.grid.evaluate(runner.host().binding()) > 0) names.push_back(step.name);
  }
  return names;
}

}  // namespace

TEST_SUITE_BEGIN("platforms");

TEST_CASE("the busiest of 132 multiprocessors is within 10% of the mean, at any batch") {
  std::vector<int> batches = {1, 17, 34, 68, 133, 256};
  if (rounds(0, 1) == 1) {
    batches.resize(256);
    std::iota(batches.begin(), batches.end(), 1);
  }
  for (const int batch : batches) {
    // As MLA with 128 heads has, and GQA with 8 KV heads.
    for (const int head_tiles : {2, 8}) {
      check_balance(batch, head_tiles, Lengths::equal);
      check_balance(batch, head_tiles, Lengths::uneven);
    }
  }
}

TEST_CASE("a cache too short to split needs neither a schedule nor a combine step") {
  CHECK(launched_steps("q_len=1,kv_len=500").size() == 1);
  CHECK(launched_steps("q_len=1,kv_len=512").size() == 3);
}

TEST_CASE("a block takes the end of one sequence, whole ones, and the start of another") {
  for (const std::string spec : {"dtype = f16\nsink = h", "kind = indexer\ndtype = f16\ntop_k = 9\nblock = 4"}) {
    const Workload workload = make(spec, "batch=9,q_len=1,kv_len=1100,heads=4,kv_heads=2,head_dim=32");
    for (const std::string& family : families_for(workload)) {
      ProgramRunner runner(device(), workload);
      Target target = runner.request().target;
      target.workers = 5;
      const Request request{runner.request().problem, target, Phase::decode};
      const Candidate candidate = list_candidates(request, {family, Config::parse("split=1")}).front();
      CHECK_MESSAGE(runner.outcome(candidate.family->build(request, candidate.config)) == "", family, spec);
    }
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
