// Random specs, inputs, strides and configs against the reference, on the device that $ATTNJIT_TEST_DEVICE names.
// $ATTNJIT_SEEDS is one seed, which is then described in full, or a range: "17" or "100-199".

#include <doctest/doctest.h>

#include "generator/hip/architectures.h"
#include "generator/metal/target.h"
#include "generator/webgpu/target.h"
#include "support/errors.h"
#include "support/text.h"
#include "tests/differential/random_candidate.h"
#include "tests/differential/random_spec.h"
#include "tests/differential/seeds.h"
#include "tests/support/helpers.h"

namespace attnjit::test {
namespace {

std::string device_id() { return environment("ATTNJIT_TEST_DEVICE").value_or("cpu"); }

Device open_device(const DeviceOptions& options) { return Device::open(device_id(), options); }

}  // namespace

TEST_CASE("random cases agree with the reference" * doctest::test_suite("differential")) {
  const bool on_cpu = device_id() == "cpu";
  const auto [first, last] = seeds(on_cpu ? random_rounds(12, 2000) : random_rounds(2, 100));
  // A GPU's kernels take seconds to compile, so a long run gets more out of each.
  const int launches = on_cpu ? 6 : environment("ATTNJIT_SEEDS") ? 16 : rounds(4, 16);
  for (int seed = first; seed <= last; ++seed)
    check_seed(seed, {"differential", Pass::forward, launches, open_device}, first == last);
}

TEST_CASE("random backward passes agree with the reference" * doctest::test_suite("differential_backward")) {
  const auto [first, last] = seeds(device_id() == "cpu" ? random_rounds(12, 1000) : random_rounds(2, 100));
  for (int seed = first; seed <= last; ++seed)
    check_seed(seed, {"differential_backward", Pass::backward, 4, open_device}, first == last);
}

TEST_CASE("random weights agree with the reference" * doctest::test_suite("differential_weights")) {
  const auto [first, last] = seeds(device_id() == "cpu" ? random_rounds(6, 1000) : random_rounds(1, 100));
  for (int seed = first; seed <= last; ++seed)
    check_seed(seed, {"differential_weights", Pass::weights, 4, open_device}, first == last);
}

// Without compiling, this gets through many more specs.
TEST_CASE("every target has a program for every random spec" * doctest::test_suite("random_programs")) {
  const std::vector targets = {cpu_target("avx2"),
                               cpu_target("avx512"),
                               cpu_target("neon"),
                               cuda_target(75),
                               cuda_target(80),
                               cuda_target(90),
                               hip::make_target("gfx942"),
                               hip::make_target("gfx1100"),
                               metal::make_target(7, false),
                               metal::make_target(10, true),
                               webgpu::browser_target(false),
                               webgpu::browser_target(true)};
  const auto [first, last] = seeds(random_rounds(50, 5000));
  for (int seed = first; seed <= last; ++seed) {
    Dice dice(static_cast<std::uint64_t>(seed));
    const Target target = dice.pick(targets);
    const Pass pass = dice.about("pass").pick(
        {Pass::forward, Pass::forward, Pass::forward, Pass::backward, Pass::backward, Pass::weights});
    const RandomSpec spec = random_spec(dice.about("spec"), pass);
    INFO(fmt::format("\n{}\n{}{} on {}", command_for(seed, "random_programs"), spec.text,
                     Shape{.dims = spec.dims}.text(), target.name));
    const Problem problem =
        make_problem(Spec::parse(spec.text), {.dims = spec.dims}, Lengths::uneven, target.row_alignment);
    const Request request{problem, target, dice.pick({Phase::decode, Phase::prefill})};
    CHECK_NOTHROW([&] {
      const auto [family, config] = random_candidate(request, dice);
      CHECK_FALSE(family->build(request, config).steps.empty());
    }());
  }
}

}  // namespace attnjit::test
