#include "tests/differential/seeds.h"

#include <cstdlib>
#include <iostream>
#include <set>

#include <doctest/doctest.h>

#include "support/errors.h"
#include "support/text.h"
#include "tests/differential/trial.h"

namespace attnjit::test {

Seeds seeds(int count) {
  const std::string text = environment("ATTNJIT_SEEDS").value_or(fmt::format("0-{}", count - 1));
  const std::vector<std::string> ends = split(text, '-');
  const bool is_valid = text.find_first_not_of("0123456789-") == std::string::npos && !ends.empty() &&
                        ends.size() <= 2 && std::stoi(ends.front()) <= std::stoi(ends.back());
  REQUIRE_MESSAGE(is_valid, "ATTNJIT_SEEDS must be like 17 or 100-199");
  return {std::stoi(ends.front()), std::stoi(ends.back())};
}

std::string command_for(int seed, std::string_view suite) {
  std::string command = fmt::format("ATTNJIT_SEEDS={}", seed);
  for (const char* name : {"ATTNJIT_TEST_DEVICE", "ATTNJIT_CPU_ARCHITECTURE", "ATTNJIT_SUBGROUPS",
                           "ATTNJIT_EMULATE_SMS", "ATTNJIT_EMULATE_FAMILY", "ATTNJIT_EMULATE_LAYOUT"}) {
    if (const auto value = environment(name)) command += fmt::format(" {}={}", name, *value);
  }
  const bool emulates_metal = environment("LD_LIBRARY_PATH").value_or("").find("emulator/metal") != std::string::npos;
  const std::string emulated = environment("ATTNJIT_EMULATE").value_or(emulates_metal ? "metal" : "");
  return fmt::format("{} ./dev {} build/release/bin/attnjit_tests --test-suite={}", command,
                     emulated.empty() ? "exec" : "emulate " + emulated, suite);
}

void check_seed(int seed, const Sweep& sweep, bool is_alone) {
  Dice dice(static_cast<std::uint64_t>(seed));
  const RandomSpec spec = random_spec(dice.about("spec"), sweep.pass);
  // A hang, or a crash on a worker's thread, leaves no other trace.
  std::cout << "seed " << seed << (is_alone ? "\n" + spec.text : "") << std::flush;
  setenv("ATTNJIT_EMULATE_SCHEDULE", std::to_string(dice.between(0, 3)).c_str(), 1);
  // A fault in an emulator lasts as long as the device.
  const Device device = sweep.open(
      {.threads = dice.pick({1, 2, 3, 7}), .deterministic = dice.one_in(sweep.pass == Pass::backward ? 3 : 8)});
  std::set<std::string> kernels;
  std::string failure;
  for (int launch = 0; launch < sweep.launches && failure.empty(); ++launch) {
    std::string description = fmt::format("\nlaunch {}\n", launch);
    try {
      Trial trial(device, spec, dice.about("plan"), dice.about(fmt::format("launch {}", launch)));
      description += trial.description();
      const Plan plan = trial.plan();
      for (const KernelChoice& choice : plan.choices()) {
        description += fmt::format("{}: {} {}\n", choice.phase, choice.family, choice.config);
        if (!is_alone && kernels.insert(choice.family).second) std::cout << " " << choice.family;
      }
      std::cout << (is_alone ? description : "") << std::flush;
      failure = trial.run(plan);
    } catch (const Error& error) {
      failure = error.what();
    }
    CHECK_MESSAGE(failure == "", "\n" << command_for(seed, sweep.suite) << "\n" << spec.text << description);
  }
  std::cout << "\n";
}

}  // namespace attnjit::test
