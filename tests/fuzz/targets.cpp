#include "tests/fuzz/targets.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "generator/hip/architectures.h"
#include "generator/metal/target.h"
#include "generator/problem/identity.h"
#include "generator/webgpu/target.h"
#include "runtime/database/exchange.h"
#include "support/embedded.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/text.h"
#include "tuner/data/safetensors.h"
#include "tuner/job.h"

namespace attnjit::fuzz {
namespace {

namespace fs = std::filesystem;
using Seeds = std::vector<std::string>;

bool is_accepted(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::failure) throw;
    return false;
  }
}

void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(promise);
}

fs::path saved(std::string_view input, const fs::path& file) {
  write_file(file, {input});
  return file;
}

/// Stands between the fields of an input: the spec, a shape, a config, and any overrides.
constexpr char separator = '\x1f';

/// The input's length chooses the device and the family, so that mutations reach them all.
void generate(std::string_view input) {
  static const std::array targets = {cpu_target("avx2"), cuda_target(90), hip::make_target("gfx942"),
                                     metal::make_target(10, true), webgpu::browser_target(true)};
  const Target& target = targets[input.size() % targets.size()];
  std::vector<std::string> fields = split(input, separator);
  fields.resize(std::max<std::size_t>(fields.size(), 3));
  Overrides overrides;
  for (const std::string& define : std::span(fields).subspan(3)) overrides.insert(split_assignment(define));

  const Spec spec = Spec::parse(fields[0], overrides);
  const Shape shape = Shape::parse(fields[1]);
  const Problem problem = make_problem(spec, shape, Lengths::uneven, target.row_alignment);
  meaning_of(problem);
  const Request request{problem, target, phase_of(problem, sizes_of(problem, shape))};
  std::vector<Candidate> candidates = list_candidates(request, {"", Config::parse(fields[2])});
  const Candidate& candidate = candidates[input.size() / targets.size() % candidates.size()];
  candidate.family->build(request, candidate.config);
}

bool run_spec(std::string_view input, const fs::path& /*scratch*/) {
  return is_accepted([&] { generate(input); });
}

/// A mutation inside a comment would only generate the same program again.
std::string without_comments(std::string_view spec) {
  std::string text;
  for (const std::string& line : split(spec, '\n')) text += line.substr(0, line.find('#')) + '\n';
  return text;
}

Seeds spec_seeds(const fs::path& /*scratch*/) {
  const std::array tails = {"q_len=300", "batch=2,q_len=1,kv_len=4096\x1f,\x1fkv_layout=paged",
                            "q_len=77,page_size=3\x1f,\x1f"
                            "dtype=f32"};
  Seeds seeds;
  for (const EmbeddedFile& file : embedded_specs()) {
    const bool has_cache = make_problem(Spec::parse(file.text), {}).has_queries();
    seeds.push_back(fmt::format("{}{}{}", without_comments(file.text), separator,
                                tails[has_cache ? seeds.size() % tails.size() : 0]));
  }
  seeds.emplace_back("kv_dtype = q4_0\nrope = half\nk_norm = 1\x1fheads=4,head_dim=64\x1f,\x1fkind=append");
  seeds.emplace_back("mask = k <= q  # Causal.\x1fheads=2,head_dim=64\x1ftile_k=32");
  return seeds;
}

/// Between them they have every tensor of lengths and offsets.
const std::vector<Spec>& file_specs() {
  static const std::vector specs = {Spec::parse(""), Spec::parse("q_layout = ragged\nkv_layout = paged"),
                                    Spec::parse("kv_layout = ragged\ntensor t: int[heads]\nmask = t[h] > 0"),
                                    Spec::parse("kind = append"), Spec::parse("kind = merge")};
  return specs;
}

bool run_safetensors(std::string_view input, const fs::path& scratch) {
  const fs::path file = saved(input, scratch / "input");
  HostTensors tensors;
  if (!is_accepted([&] { tensors = load_safetensors(file); })) return false;
  save_safetensors(scratch / "copy", tensors);
  const auto same = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.dtype() == b.second.dtype() &&
           std::ranges::equal(a.second.shape(), b.second.shape()) &&
           std::ranges::equal(a.second.bytes(), b.second.bytes());
  };
  require(std::ranges::equal(tensors, load_safetensors(scratch / "copy"), same), "saving keeps every tensor");
  return std::ranges::any_of(file_specs(),
                             [&](const Spec& spec) { return is_accepted([&] { load_workload(spec, file, {}); }); });
}

Seeds safetensors_seeds(const fs::path& scratch) {
  const Shape shape = Shape::parse("batch=2,q_len=2,kv_len=3,heads=1,head_dim=2,page_size=2");
  Seeds seeds;
  for (const Spec& spec : file_specs()) {
    save_safetensors(scratch / "seed", synthesise(spec, shape, {}, Lengths::uneven).inputs);
    seeds.push_back(read_file(scratch / "seed"));
  }
  return seeds;
}

std::string import_and_export(std::string_view lines, const fs::path& scratch) {
  const fs::path database = scratch / "tuning.db";
  remove(database);
  import_lines(database, {saved(lines, scratch / "input")});
  return export_lines(Database(database, Database::Access::read), {"winners", "trials", "plans"});
}

bool run_import(std::string_view input, const fs::path& scratch) {
  std::string exported;
  if (!is_accepted([&] { exported = import_and_export(input, scratch); })) return false;
  require(import_and_export(exported, scratch) == exported, "an export imports as itself");
  return true;
}

Seeds import_seeds(const fs::path& /*scratch*/) {
  const fs::path root = ATTNJIT_SOURCE;
  const std::string fixture = read_file(root / "tests/tuning/data/version1.jsonl");
  Seeds seeds = split(fixture, '\n');
  seeds.push_back(fixture);
  for (const fs::path& file : fs::directory_iterator(root / "tuner/pretuned")) {
    if (file.extension() == ".jsonl") seeds.push_back(split(read_file(file), '\n').front());
  }
  return seeds;
}

bool run_plan_log(std::string_view input, const fs::path& scratch) {
  constexpr std::size_t alignment = 16;
  std::vector<PlanRecord> records;
  if (!is_accepted([&] { records = read_plan_log(saved(input, scratch / "input"), alignment); })) return false;
  for (const PlanRecord& record : records) {
    require(PlanRecord::parse(record.text(), alignment).text() == record.text(), "a record's text parses as itself");
    is_accepted([&] { Job::of_record(record, {}); });
  }
  return true;
}

Seeds plan_log_seeds(const fs::path& /*scratch*/) {
  Seeds seeds;
  for (const std::string& name : Spec::builtin_names())
    seeds.push_back(PlanRecord{make_problem(Spec::load(name), {}), {{2, 100, 300}}}.text() + '\n');
  return seeds;
}

}  // namespace

std::span<const FuzzTarget> fuzz_targets() {
  static constexpr std::array all = {
      FuzzTarget{"spec", run_spec, spec_seeds}, FuzzTarget{"safetensors", run_safetensors, safetensors_seeds},
      FuzzTarget{"import", run_import, import_seeds}, FuzzTarget{"plan_log", run_plan_log, plan_log_seeds}};
  return all;
}

}  // namespace attnjit::fuzz
