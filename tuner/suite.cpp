#include "tuner/suite.h"

#include <set>

#include "generator/backends.h"
#include "tuner/spec_names.h"

namespace attnjit {
namespace {

using Names = std::set<std::string>;

struct Shapes {
  std::vector<Shape> prefill;
  std::vector<Shape> decode;
};

Shapes usual_shapes(const Target& target) {
  if (!generator_of(target).is_gpu) return {{{1, 512, 512}, {1, 2048, 2048}}, {{1, 1, 2048}, {8, 1, 8192}}};
  return {{{16, 1024, 1024}, {4, 4096, 4096}, {1, 16384, 16384}},
          {{1, 1, 8192}, {16, 1, 8192}, {128, 1, 8192}, {1, 1, 131072}}};
}

}  // namespace

std::vector<std::string> llm_suite_specs() {
  // A mask with an entry for each head and pair would take tens of gigabytes at these shapes.
  const Names left_out = {"additive-mask", "boolean-mask"};
  std::vector<std::string> names = Spec::builtin_names();
  std::erase_if(names, [&](const std::string& name) { return left_out.contains(name); });
  return names;
}

std::vector<Job> llm_suite_jobs(const std::string& spec, const Overrides& overrides, const Params& params,
                                const Target& target) {
  const Names never_decode = {"deepseek-v3-prefill", "documents", "modernbert-local", "plain", "siglip"};
  const Names never_prefill = {"deepseek-v3-mla"};
  std::vector<Job> jobs;
  const auto add = [&](const Spec& loaded, const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) jobs.push_back(Job::of_shape(loaded, shape, params, target.row_alignment));
  };
  const Shapes shapes = usual_shapes(target);
  const Spec as_written = find_spec(spec, overrides);
  if (!never_prefill.contains(spec)) add(as_written, shapes.prefill);
  const Kind kind = as_written.definition()->modes.kind;
  if (never_decode.contains(spec) || kind == Kind::compressor || kind == Kind::merge) return jobs;
  add(as_written, shapes.decode);
  Overrides paged = overrides;
  if (as_written.definition()->modes.kv_layout == Layout::dense && paged.emplace("kv_layout", "paged").second)
    add(Spec::load(spec, paged), shapes.decode);
  return jobs;
}

}  // namespace attnjit
