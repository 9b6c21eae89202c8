#include <algorithm>
#include <atomic>
#include <future>

#include <doctest/doctest.h>
#ifdef __linux__
#include <sys/inotify.h>
#include <unistd.h>
#endif

#include "runtime/database/database.h"
#include "support/files.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"

namespace attnjit::test {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> cached_kernels(const ScratchFolder& cache) {
  return {fs::directory_iterator(cache.path / "kernels"), {}};
}

Device open_with(const ScratchFolder& cache) { return Device::open("cpu", {.cache_folder = cache.path}); }

Tensors with(Tensors tensors, const char* name, const TensorView& view) {
  tensors.set(name, view);
  return tensors;
}

}  // namespace

TEST_SUITE_BEGIN("api");

TEST_CASE("one plan serves every launch within its bounds") {
  const std::string spec =
      "tensor doc: int[batch, kv_len] = k_idx // 50\nparam gap: int = 0\nmask = k + gap <= q and doc[b, k] == doc[b, "
      "q]";
  const std::string dims = ",heads=4,kv_heads=2,head_dim=32";
  const Runner small(device(), make(spec, "q_len=1,kv_len=8" + dims));
  const Plan plan = small.plan({.largest = {.batch = 4, .query_tokens = 100, .kv_len = 900}});
  for (const char* shape :
       {"batch=4,q_len=100,kv_len=900", "batch=1,q_len=1,kv_len=900", "batch=2,q_len=7,kv_len=33"}) {
    const Workload workload = make(spec, shape + dims, Lengths::uneven, {{"gap", 3}});
    Runner runner(device(), workload);
    const HostBinding host(workload);
    CHECK(plan.accepts(runner.tensors()));
    CHECK(Verifier(host).check(runner.run(plan)).failure == "");
  }
  const Runner beyond(device(), make(spec, "batch=5,q_len=1,kv_len=8" + dims));
  std::string reason;
  CHECK_FALSE(plan.accepts(beyond.tensors(), &reason));
  CHECK(reason.starts_with("batch is 5, but the plan's largest is 4"));
}

TEST_CASE("a launch that does not fit is refused with its cause") {
  const Runner runner(device(),
                      make("param w: int\nmask = k < w", "q_len=4,heads=2,head_dim=8", Lengths::equal, {{"w", 1}}));
  const Tensors& tensors = runner.tensors();
  const Plan plan = runner.plan();
  const Buffer workspace = device().allocate(plan.workspace_bytes());
  const auto refuses = [&](const Tensors& given, const Params& params, const std::string& part) {
    check_rejects([&] { plan.launch(given, {.workspace = workspace.get(), .params = params}); }, part);
  };
  const TensorView v = *tensors.find("v");
  refuses(tensors, {}, "'w' has no default");
  refuses(tensors, {{"w", 1.5}}, "must be a 32-bit int");
  refuses(tensors, {{"w", 1}, {"ww", 1}}, "did you mean 'w'?");
  refuses(with(tensors, "v", {v.data, DType::f16, v.shape}), {{"w", 1}}, "'v' is f16, but the plan was made for bf16");
  refuses(with(tensors, "v", {v.data, v.dtype, {1, 3, 2, 8}}), {{"w", 1}},
          "[batch = 1, capacity = 4, kv_heads = 2, value_dim = 8], but has [1, 3, 2, 8]");
  refuses(with(tensors, "v", {nullptr, v.dtype, v.shape}), {{"w", 1}}, "'v' has no data");
  refuses(with(tensors, "kv_lens", {v.data, DType::i32, {1}}), {{"w", 1}}, "made without the tensor 'kv_lens'");
  refuses({{"q", *tensors.find("q")}}, {{"w", 1}}, "'k' is missing");
  check_rejects([&] { plan.launch(tensors, {.params = {{"w", 1}}}); }, "needs a workspace");
}

TEST_CASE("forcing a family or a config") {
  const Runner runner(device(), make("", "q_len=40,heads=1,head_dim=5"));
  const KernelChoice choice = runner.plan({.config = "tile_k=17"}).choices().at(0);
  CHECK(choice.source == "given");
  CHECK(choice.config.find("tile_k=17") != std::string::npos);
  check_rejects([&] { runner.plan({.family = "wavefront"}); }, "it is for kind = backward");
  check_rejects([&] { runner.plan({.family = "blockd"}); }, "did you mean 'blocked'?");
  check_rejects([&] { runner.plan({.config = "tile_q=0"}); }, "tile_q must be from 1");
  check_rejects([&] { runner.plan({.config = "tileq=8"}); }, "did you mean 'tile_q'?");
}

TEST_CASE("lengths and params compile nothing, and a const does") {
  const ScratchFolder cache;
  const auto kernels_after = [&](const std::string& mask, const std::string& shape, double width) {
    CHECK(mismatch(make("param w: int\nmask = " + mask, shape + ",heads=2,head_dim=16", Lengths::equal, {{"w", width}}),
                   {}, open_with(cache)) == "");
    return cached_kernels(cache).size();
  };
  const std::size_t first = kernels_after("q - k < w", "q_len=50", 5);
  CHECK(kernels_after("q - k < w", "batch=3,q_len=333,kv_len=1000", 77) == first);
  CHECK(kernels_after("q - k < w", "q_len=1,kv_len=4000", 900) == first);
  CHECK(kernels_after("q - k < w + 1", "q_len=50", 5) > first);
}

TEST_CASE("a damaged cache entry is compiled again, and a folder that cannot be written is one warning") {
  const Workload workload = make("", "q_len=1,kv_len=50,heads=2,head_dim=16");
  const ScratchFolder cache;
  CHECK(mismatch(workload, {}, open_with(cache)) == "");
  const fs::path file = cached_kernels(cache).at(0);
  const std::string sound = read_file(file);
  write_file(file, {sound.substr(0, sound.size() / 2)});
  CHECK(mismatch(workload, {}, open_with(cache)) == "");
  CHECK(read_file(file) == sound);

  std::atomic<int> warnings = 0;
  set_warning_handler([&](const std::string&) { ++warnings; });
  CHECK(mismatch(workload, {}, Device::open("cpu", {.cache_folder = file / "below-a-file"})) == "");
  set_warning_handler({});
  CHECK(warnings == 1);
}

#ifdef __linux__
TEST_CASE("a plan opens a database once, whatever its phases and steps") {
  const ScratchFolder cache;
  const fs::path file = cache.path / "tuning.db";
  Database(file, Database::Access::write).compact();
  const Runner runner(open_with(cache), make("", "q_len=50,heads=2,head_dim=16"));
  const int watch = inotify_init1(IN_NONBLOCK);
  // Equal events in a row would be merged, so closing is watched too.
  REQUIRE(inotify_add_watch(watch, file.c_str(), IN_OPEN | IN_CLOSE) >= 0);
  CHECK(runner.plan().choices().size() == 2);
  std::array<char, 64 * sizeof(inotify_event)> events{};
  CHECK(read(watch, events.data(), sizeof events) == 2 * sizeof(inotify_event));
  close(watch);
}
#endif

TEST_CASE("the caller's thread pool does the work") {
  int tasks = 0;
  const ParallelFor backwards = [&](int count, const std::function<void(int)>& task) {
    for (int i = count; i-- > 0; ++tasks) task(i);
  };
  CHECK(mismatch(make("", "q_len=1,kv_len=3000,heads=2,head_dim=16"), {},
                 Device::open("cpu", {.threads = 5, .parallel_for = backwards})) == "");
  CHECK(tasks >= 5);
}

TEST_CASE("threads plan and launch at once, and get the same bits") {
  const Workload workload = make("mask = k % 7 != 0", "q_len=9,kv_len=2000,heads=2,head_dim=16");
  const Plan shared = Runner(device(), workload).plan();
  const auto work = [&](bool own_plan) {
    Runner runner(device(), workload);
    return runner.run(own_plan ? runner.plan() : shared).at("out");
  };
  std::vector<std::future<HostTensor>> results;
  for (int thread = 0; thread < 6; ++thread) results.push_back(std::async(std::launch::async, work, thread % 2 == 0));
  const HostTensor expected = work(false);
  for (auto& result : results) CHECK(std::ranges::equal(result.get().bytes(), expected.bytes()));
}

TEST_CASE("the workspace grows no faster than the length") {
  const Runner runner(device(), synthesise(Spec::load("documents"), Shape::parse("q_len=64,heads=2,head_dim=16")));
  const auto bytes = [&](std::int64_t length) {
    return runner.plan({.largest = {1, length, length}}).workspace_bytes();
  };
  CHECK(bytes(1 << 24) <= 16 * bytes(1 << 20));
  CHECK(bytes(1 << 24) < 1 << 24);
}

TEST_SUITE_END();

}  // namespace attnjit::test
