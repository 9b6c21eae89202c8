#include "generator/backends.h"

#include <algorithm>
#include <charconv>

#include "generator/cpu/families.h"
#include "generator/cuda/families.h"
#include "generator/gpu/skeletons.h"
#include "generator/hip/architectures.h"
#include "generator/hip/families.h"
#include "generator/metal/families.h"
#include "generator/metal/target.h"
#include "generator/webgpu/export.h"
#include "generator/webgpu/families.h"
#include "generator/webgpu/target.h"
#include "support/errors.h"

namespace attnjit {
namespace {

std::optional<Target> parse_cpu(std::string_view name) {
  if (!name.starts_with("mlir:")) return std::nullopt;
  return cpu_target(std::string(name.substr(name.find(':') + 1)));
}

std::optional<Target> parse_cuda(std::string_view name) {
  if (!name.starts_with("cuda")) return std::nullopt;
  if (int capability = 0; name.starts_with("cuda:sm_")) {
    const char* const end = name.data() + name.size();
    const auto [rest, status] = std::from_chars(&name[name.find('_')] + 1, end, capability);
    if (status == std::errc() && (rest == end || std::string_view(rest, end) == "a")) return cuda_target(capability);
  }
  reject("unknown target '{}'; write, for example, cuda:sm_90a", name);
}

std::optional<Target> parse_hip(std::string_view name) {
  if (!name.starts_with("hip:")) return std::nullopt;
  const std::string_view architecture = name.substr(name.find(':') + 1);
  if (hip::find_architecture(architecture) == nullptr)
    reject("unknown target '{}'; after hip: comes one of {}", name, hip::list_architectures());
  return hip::make_target(architecture);
}

std::optional<Target> parse_metal(std::string_view name) {
  if (name == "metal") return metal::make_target(metal::first_gpu_family, false);
  if (!name.starts_with("metal:")) return std::nullopt;
  return metal::parse_target(name.substr(name.find(':') + 1));
}

std::optional<Target> parse_webgpu(std::string_view name) {
  if (name != "wgsl" && name != "wgsl:subgroups") return std::nullopt;
  return webgpu::browser_target(name != "wgsl");
}

std::optional<Target> toggle_bf16_dot(const Target& target) {
  if (target.architecture != "avx512" && target.architecture != "neon") return std::nullopt;
  Target other = target;
  other.bf16_dot_speed = target.bf16_dot_speed > 1 ? 0 : 2;
  return other;
}

std::optional<Target> toggle_matmul2d(const Target& target) {
  Target other = target;
  other.has_matmul2d = !target.has_matmul2d;
  return other;
}

}  // namespace

std::span<const Generator> generators() {
  static const std::vector<Generator> table = {
      {.api = Target::Api::cpu,
       .is_gpu = false,
       .families = {&cpu::blocked_family(), &cpu::streaming_family(), &cpu::rowwise_family(), &cpu::wavefront_family(),
                    &cpu::weights_family()},
       .language = "mlir",
       .extension = ".mlir",
       .device = "cpu",
       .parse_target = parse_cpu,
       .variant = toggle_bf16_dot},
      {.api = Target::Api::cuda,
       .is_gpu = true,
       .families = cuda::families(),
       .language = "cuda",
       .extension = ".cu",
       .device = "cuda",
       .parse_target = parse_cuda},
      {.api = Target::Api::hip,
       .is_gpu = true,
       .families = hip::families<32>(),
       .wave64_families = hip::families<64>(),
       .language = "hip",
       .extension = ".hip",
       .device = "hip",
       .parse_target = parse_hip},
      {.api = Target::Api::metal,
       .is_gpu = true,
       .families = metal::families(),
       .language = "metal",
       .extension = ".metal",
       .parse_target = parse_metal,
       .variant = toggle_matmul2d,
       .fill_source = metal::fill_source()},
      {.api = Target::Api::webgpu,
       .is_gpu = true,
       .families = webgpu::families(),
       .language = "wgsl",
       .extension = ".wgsl",
       .parse_target = parse_webgpu,
       .fill_source = std::string(gpu::template_text("webgpu/fill.wgsl")),
       .export_files = webgpu::browser_files}};
  return table;
}

const Generator& generator_of(const Target& target) {
  const auto table = generators();
  const auto found = std::ranges::find(table, target.api, &Generator::api);
  if (found == table.end()) fail("internal: the generator has no back end for {}", target.name);
  return *found;
}

std::vector<Target> variants_of(const Target& target) {
  const auto variant = generator_of(target).variant;
  if (const std::optional<Target> other = variant != nullptr ? variant(target) : std::nullopt) return {target, *other};
  return {target};
}

void check_program(const Program& program, const Problem& problem, const Target& target) {
  for (const Step& step : program.steps) {
    if (step.cluster_size > target.cluster_size) {
      unsupported("the kernel '{}' needs thread block clusters of {}, but {} has {}", step.name, step.cluster_size,
                  target.name, target.cluster_size == 1 ? "none" : fmt::format("at most {}", target.cluster_size));
    }
    if (!step.tensor_maps.empty() && target.compute_capability < 90)
      unsupported("the kernel '{}' needs TMA tensor maps, but {} has none", step.name, target.name);
    if (!step.is_fill || step.arguments[0].kind != Argument::Kind::tensor) continue;
    const Operand& operand = problem.operand(step.arguments[0].index);
    if (!operand.present || operand.use == Operand::Use::input)
      fail("internal: a step fills '{}', which is no output of the plan", operand.name);
  }
}

Files export_program(const Program& program, const Problem& problem, const Target& target) {
  check_program(program, problem, target);
  const Generator& generator = generator_of(target);
  Program exported = program;
  for (Step& step : exported.steps) {
    if (step.is_fill) step.source = generator.fill_source;
  }
  if (generator.export_files != nullptr) return generator.export_files(exported, problem);
  Files files = {{"launch.json", describe(program, problem)}};
  for (const Step& step : exported.steps) {
    if (!step.source.empty()) files[step.name + std::string(generator.extension)] = step.source;
  }
  return files;
}

}  // namespace attnjit
