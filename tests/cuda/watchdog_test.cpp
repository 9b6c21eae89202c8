// The bounded wait of the wgmma families, on the sm_90 device, real or emulated, in $ATTNJIT_TEST_DEVICE. A kernel that
// traps spoils its context, so this suite has a process of its own, and each case opens the device anew.

#include <doctest/doctest.h>

#include "tests/support/helpers.h"
#include "tests/support/programs.h"

namespace attnjit::test {
namespace {

/// How the default `wgmma` kernel fares with `from` replaced by `to`: an error, a wrong result, or nothing.
std::string outcome(const std::string& shape, const std::string& from, const std::string& to) {
  ProgramRunner runner(Device::open("cuda"), make("dtype = f16", shape + ",heads=1,head_dim=64", Lengths::equal));
  Program program = runner.build({.family = "wgmma", .config = "split=0,tile_q=128,turns=1"});
  REQUIRE(plant_fault(program, from, to));
  return runner.outcome(program);
}

/// The same for `wgmma_backward`, on a made-up `out` and `lse`.
std::string backward_outcome(const std::string& spec, const std::string& from, const std::string& to) {
  ProgramRunner runner(Device::open("cuda"),
                       make("kind = backward\ndtype = f16\n" + spec, "q_len=400,heads=1,head_dim=128", Lengths::equal));
  Program program = runner.build({.family = "wgmma_backward"});
  REQUIRE(plant_fault(program, from, to));
  return runner.outcome(program);
}

/// What a trap or a race gives. The emulator would report a deadlock that no watchdog ends as a time-out.
bool has_trapped(const std::string& message) {
  return message.find("LAUNCH_FAILED") != std::string::npos || message.find("ILLEGAL_INSTRUCTION") != std::string::npos;
}

}  // namespace

TEST_SUITE_BEGIN("watchdog");

TEST_CASE("a healthy block may run for many times the watchdog's time limit") {
  // The emulator counts a nanosecond for each instruction: about 6,000 a tile, and 60 tiles.
  if (Device::open("cuda").state()->backend->is_emulated()) {
    CHECK(outcome("q_len=128,kv_len=7680", "watchdog_ns = 4'000'000'000", "watchdog_ns = 80'000") == "");
  } else {
    MESSAGE("skipped: only the emulator's clock is repeatable");
  }
}

TEST_CASE("a hang ends the launch with an error") {
  const std::vector<std::array<const char*, 3>> faults = {
      // An mbarrier that expects more bytes than TMA brings, while the producer has tiles left.
      {"q_len=128,kv_len=2000", "slabs * KeyValueTile::slab_bytes", "slabs * KeyValueTile::slab_bytes + 16"},
      // A ping-pong barrier that nobody signals, after the producer's last tile.
      {"q_len=128,kv_len=1", "if (consumer == consumers - 1) pass();", ""}};
  for (const auto& [shape, from, to] : faults) {
    const std::string message = outcome(shape, from, to);
    CHECK_MESSAGE(has_trapped(message), message);
  }
}

TEST_CASE("so does a hang in the backward pass") {
  const std::string message = backward_outcome("", "+ statistics_bytes);", "+ statistics_bytes + 16);");
  CHECK_MESSAGE(has_trapped(message), message);
}

TEST_CASE("the emulator finds the races that the backward pass guards against") {
  if (!Device::open("cuda").state()->backend->is_emulated()) {
    MESSAGE("skipped: a GPU need not show them");
    return;
  }
  const std::string terms = "CONSTEXPR int pair_terms = 1;";
  // One buffer for the fused sweep's dS, and plain adds to a tensor's gradient.
  CHECK(has_trapped(backward_outcome("", "slot_ ^= 1;", "")));
  CHECK(has_trapped(backward_outcome("tensor t: float[9]\nscore = s + t[q - k]", terms,
                                     terms + "\n#define add_to(sum, x) *(sum) += x")));
}

TEST_SUITE_END();

}  // namespace attnjit::test
