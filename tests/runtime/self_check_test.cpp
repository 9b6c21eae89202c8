// The self-check, with planted families on the CPU.

#include "runtime/self_check/self_check.h"

#include <atomic>
#include <future>

#include <doctest/doctest.h>

#include "runtime/database/database.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/files.h"
#include "tests/support/forwarding_backend.h"
#include "tests/support/helpers.h"
#include "tests/support/planted.h"

namespace attnjit::test {
namespace {

enum class Flaw : std::uint8_t { none, misses_a_key, writes_nothing, does_not_compile };

Planted::Build with_flaw(Flaw flaw) {
  return [flaw](const Family& real, const Request& request, const Config& config) {
    Problem problem = request.problem;
    if (flaw == Flaw::misses_a_key) {
      problem.definition =
          Spec::parse(problem.definition->sources.front().text, {{"mask", "k <= q and k != 7"}}).definition();
    }
    Program program = real.build({problem, request.target, request.phase, request.batch_invariant}, config);
    if (flaw == Flaw::writes_nothing) program.steps.clear();
    if (flaw == Flaw::does_not_compile) program.steps.back().source = "nonsense";
    return program;
  };
}

/// The CPU, with a count of its runs, and faults to order.
class Watched final : public ForwardingBackend {
 public:
  Watched() : ForwardingBackend(device().state()->backend) {}

  const Target& target() const override { return described; }
  bool uses_host_memory() const override { return true; }
  std::string driver() const override { return driver_version; }
  std::string compiler() const override {
    return has_compiler ? ForwardingBackend::compiler() : (fail("no compiler"), "");
  }
  Buffer allocate(std::size_t bytes) const override {
    if (is_full) fail("out of memory");
    return ForwardingBackend::allocate(bytes);
  }
  double time(const std::function<void()>& work) const override {
    ++runs;
    return ForwardingBackend::time(work);
  }

  Target described = device().state()->backend->target();
  std::string driver_version = "1";
  bool has_compiler = true;
  bool is_full = false;
  mutable std::atomic<int> runs = 0;
};

struct Bench {
  explicit Bench(Flaw flaw = Flaw::none, const std::string& spec = "dtype = bf16")
      : problem(make_problem(Spec::parse(spec), Shape::parse("heads=6,kv_heads=3,head_dim=32"))),
        real(list_candidates(request).front()),
        planted(*real.family, with_flaw(flaw)) {
    set_warning_handler([this](const std::string& message) { warnings.push_back(message); });
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() { set_warning_handler({}); }

  /// As a new process would.
  Device open(bool strict = false) const {
    return Device(
        std::make_shared<Device::State>("cpu", backend, DeviceOptions{.cache_folder = cache, .strict = strict}));
  }
  std::vector<Candidate> ranked() const { return {{&planted, real.config}, real}; }
  bool takes_planted(const Device& on) const { return first_sound(on, request, ranked()).family == &planted; }
  bool warned_once(const std::string& part) const {
    return warnings.size() == 1 && warnings.front().find(part) != std::string::npos;
  }

  ScratchFolder folder;
  std::filesystem::path cache = folder.path;
  std::shared_ptr<Watched> backend = std::make_shared<Watched>();
  Problem problem;
  Request request{problem, backend->described, Phase::decode};
  Candidate real;
  Planted planted;
  std::vector<std::string> warnings;
};

}  // namespace

TEST_SUITE_BEGIN("self_check");

TEST_CASE("a sound family is checked once, by concurrent plans and by later processes") {
  const Bench bench;
  const Device opened = bench.open();
  std::array<std::future<bool>, 4> plans;
  for (auto& plan : plans) plan = std::async(std::launch::async, [&] { return bench.takes_planted(opened); });
  for (auto& plan : plans) CHECK(plan.get());
  CHECK(bench.takes_planted(bench.open()));
  CHECK(bench.backend->runs == 2);
  CHECK(bench.warnings.empty());
}

TEST_CASE("the sample takes any types, k_pe and value = k") {
  for (const char* spec :
       {"dtype = f32\nk_dtype = q8_0\nv_dtype = q4_0", "dtype = f16\nkv_dtype = e4m3\ncompute = e4m3\nout_dtype = f32",
        "kv_layout = paged\npe_dim = 8\nvalue = k\nvalue_dim = 16"}) {
    const Bench bench(Flaw::none, spec);
    CHECK_MESSAGE(bench.takes_planted(bench.open()), std::string(spec));
  }
}

TEST_CASE("a flawed family gives one warning and is passed over from then on") {
  for (const Flaw flaw : {Flaw::misses_a_key, Flaw::writes_nothing, Flaw::does_not_compile}) {
    const Bench bench(flaw);
    CHECK_FALSE(bench.takes_planted(bench.open()));
    const int runs = bench.backend->runs;
    CHECK_FALSE(bench.takes_planted(bench.open()));
    CHECK(bench.backend->runs == runs);
    CHECK(bench.warned_once("'planted' failed its self-check"));
    CHECK_THROWS_WITH(first_sound(bench.open(), bench.request, std::array{bench.ranked().front()}),
                      doctest::Contains("no kernel family that applies has passed"));
  }
}

TEST_CASE("a verdict holds for one device, driver and text, and a damaged one for none") {
  const Bench bench;
  CHECK(bench.takes_planted(bench.open()));
  for (const auto& file : std::filesystem::directory_iterator(bench.cache / "self-checks")) write_file(file, {"pas"});
  CHECK(bench.takes_planted(bench.open()));
  CHECK(bench.backend->runs == 4);
  bench.backend->described.name += " emulator";
  CHECK(bench.takes_planted(bench.open()));
  CHECK(bench.backend->runs == 6);
  bench.backend->driver_version = "2";
  CHECK(bench.takes_planted(bench.open()));
  CHECK(bench.backend->runs == 8);
  const Planted changed(*bench.real.family, with_flaw(Flaw::misses_a_key));
  const std::array<Candidate, 2> ranked = {{{&changed, bench.real.config}, bench.real}};
  CHECK(first_sound(bench.open(), bench.request, ranked).family == bench.real.family);
}

TEST_CASE("without a folder, a verdict lasts as long as the device") {
  Bench bench;
  write_file(bench.cache /= "file", {});
  const Device opened = bench.open();
  CHECK(bench.takes_planted(opened));
  CHECK(bench.takes_planted(opened));
  CHECK(bench.backend->runs == 2);
}

TEST_CASE("a check that cannot run leaves no verdict, and is an error in deterministic mode") {
  Bench bench;
  const Device opened = bench.open();
  bench.backend->is_full = true;
  CHECK_FALSE(bench.takes_planted(opened));
  CHECK(bench.warned_once("out of memory"));
  bench.request.batch_invariant = true;
  CHECK_THROWS_WITH(bench.takes_planted(opened), doctest::Contains("cannot check"));
  bench.request.batch_invariant = false;
  bench.backend->is_full = false;
  CHECK(bench.takes_planted(opened));
}

TEST_CASE("in strict mode the check runs on packed kernels, with no compiler") {
  const Bench bench;
  bench.backend->has_compiler = false;
  CHECK_FALSE(bench.takes_planted(bench.open(true)));
  CHECK(bench.warned_once("strict mode forbids"));
  const Database database(bench.cache / "tuning.db", Database::Access::write);
  for (const Step& step : steps_of_first_sound(bench.request, bench.ranked()))
    database.store_binary(bench.backend->described.architecture, source_digest(step), "", bench.backend->compile(step));
  CHECK(bench.takes_planted(bench.open(true)));
}

TEST_SUITE_END();

}  // namespace attnjit::test
