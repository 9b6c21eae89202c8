// Real code objects, from AMD's compiler alone.

#include "runtime/hip/hiprtc.h"

#include <cstdlib>

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "generator/hip/architectures.h"
#include "support/errors.h"
#include "support/files.h"
#include "tests/gpu/benchmarks.h"
#include "tests/support/helpers.h"

namespace attnjit::test {
namespace {

constexpr std::array with_matrix_units = {"gfx942", "gfx1100", "gfx1201", "gfx90a"};

/// Its metadata, and then its instructions.
std::string disassemble(const std::string& code_object) {
  const ScratchFolder folder;
  write_file(folder.path / "kernel", {code_object});
  const std::string command =
      fmt::format("cd '{}' && (llvm-readelf --notes kernel && llvm-objdump -d kernel) > text", folder.path.string());
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): the command is our own.
  REQUIRE_MESSAGE(status == 0, "LLVM's tools must be on the path");
  return read_file(folder.path / "text");
}

int field(const std::string& name, const std::string& text) {
  const std::size_t at = text.find("." + name + ":");
  REQUIRE(at != std::string::npos);
  return std::stoi(text.substr(at + name.size() + 2, 12));
}

bool spills(const std::string& text) {
  return field("vgpr_spill_count", text) != 0 || field("private_segment_fixed_size", text) != 0;
}

struct Compiled {
  std::string family, description;
  std::map<std::string, std::string> steps{};  ///< Disassembled.
};

/// In its default config. Without `whole`, only the steps that multiply.
Compiled compile_default(const std::string& spec, Overrides overrides, const std::string& shape,
                         const std::string& architecture, Phase phase, bool whole) {
  overrides.emplace("dtype", "bf16");
  const Target target = hip::make_target(architecture);
  const Problem problem =
      make_problem(Spec::load(spec, overrides), Shape::parse(shape), Lengths::equal, target.row_alignment);
  const Request request{problem, target, phase};
  const auto [family, config] = list_candidates(request).front();
  Compiled compiled{std::string(family->name()),
                    fmt::format("{} {} {} {} {}", spec, shape, architecture, name_of(phase), config.text())};
  const hip::Hiprtc hiprtc(architecture);
  for (const Step& step : family->build(request, config).steps) {
    if (!step.is_fill && (whole || step.name == compiled.family || step.name.ends_with("_gradients")))
      compiled.steps[step.name] = disassemble(hiprtc.compile(step.source));
  }
  REQUIRE_FALSE(compiled.steps.empty());
  return compiled;
}

}  // namespace

TEST_SUITE_BEGIN("hiprtc");

TEST_CASE("the benchmark shapes take the matrix units, and their default configs spill nothing") {
  // A quick run takes each shape on one of the four.
  std::size_t pick = 0;
  for (const Benchmark& benchmark : benchmarks()) {
    for (int turn = 0; turn < rounds(1, with_matrix_units.size()); ++turn) {
      const Compiled compiled =
          compile_default(benchmark.spec, benchmark.overrides, benchmark.shape,
                          with_matrix_units[pick++ % with_matrix_units.size()], benchmark.phase, false);
      INFO(compiled.description);
      const bool is_forward = !benchmark.overrides.contains("kind");
      CHECK(compiled.family == (is_forward ? "matrix" : "portable_backward"));
      for (const auto& [name, text] : compiled.steps) {
        CHECK_FALSE_MESSAGE(spills(text), name);
        CHECK((occurrences("v_mfma", text) + occurrences("v_wmma", text) > 0) == is_forward);
        // These are what a pointer whose address space was lost compiles to.
        CHECK(occurrences("flat_", text.substr(text.find("Disassembly"))) == 0);
      }
    }
  }
}

TEST_CASE("every step of the built-in specs compiles, and no matrix kernel spills") {
  const std::vector<std::string> names = Spec::builtin_names();
  // A quick run takes every sixth, on one architecture and in one phase.
  for (std::size_t i = 0; i < names.size(); i += static_cast<std::size_t>(rounds(6, 1))) {
    for (std::size_t turn = i / 6; turn < i / 6 + static_cast<std::size_t>(rounds(1, 8)); ++turn) {
      const Compiled compiled = compile_default(names[i], {}, "", with_matrix_units[turn / 2 % 4],
                                                turn % 2 == 0 ? Phase::prefill : Phase::decode, true);
      INFO(compiled.description);
      CHECK((compiled.family == "matrix") == (Spec::load(names[i]).definition()->modes.kind == Kind::attention));
      if (compiled.family == "matrix") CHECK_FALSE(spills(compiled.steps.at("matrix")));
    }
  }
}

TEST_CASE("GPUs without matrix units take the portable family") {
  for (const char* architecture : {"gfx906", "gfx1030"})
    CHECK(compile_default("causal", {}, "", architecture, Phase::decode, false).family == "portable");
}

TEST_CASE("a spill is noticed") {
  CHECK(spills(disassemble(hip::Hiprtc("gfx1100").compile(R"(
    extern "C" __attribute__((global)) void crowded(volatile float* memory) {
      float held[300];
      _Pragma("unroll") for (int i = 0; i < 300; ++i) held[i] = memory[i];
      _Pragma("unroll") for (int i = 0; i < 300; ++i) memory[i] = held[299 - i];
    })"))));
}

TEST_CASE("an architecture that the compiler lacks is refused, since it would crash") {
  CHECK_THROWS_WITH_AS(hip::Hiprtc("gfx9999"), doctest::Contains("cannot compile for gfx9999"), Error);
}

TEST_CASE("the compiler's version and messages are passed on") {
  const hip::Hiprtc hiprtc("gfx942");
  CHECK(hiprtc.describe().find(", clang ") != std::string::npos);
  CHECK_THROWS_WITH_AS(hiprtc.compile("int x = absent;"), doctest::Contains("undeclared identifier 'absent'"), Error);
}

TEST_SUITE_END();

}  // namespace attnjit::test
