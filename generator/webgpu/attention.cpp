#include "generator/webgpu/attention.h"

#include <algorithm>
#include <optional>

#include "generator/kernel/prelude.h"
#include "generator/webgpu/hooks.h"
#include "generator/webgpu/staging.h"
#include "generator/webgpu/target.h"
#include "generator/webgpu/top_k.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::webgpu {
namespace {

constexpr int schedule_fields = 5;
constexpr int helper_threads = 64;

int chunks_of(int dim) { return static_cast<int>(ceil_div(dim, chunk_size)); }

class AttentionSteps {
 public:
  AttentionSteps(const Request& request, const Config& config, const AttentionShape& shape)
      : problem_(request.problem),
        shape_(shape),
        context_(request, {shape.rows.heads, shape.rows.tokens, shape.tile_keys}),
        tiling_(problem_, shape.rows),
        splitting_(request, config, tiling_),
        top_k_(problem_.modes().kind == Kind::indexer ? std::optional(TopK(context_, shape.threads)) : std::nullopt),
        state_size_(top_k_ ? top_k_->state_size() : 2 + value_chunks(problem_) * chunk_size) {
    Program& program = context_.program;
    const int states = top_k_ ? 1 : shape.rows.rows();
    partials_ = program.reserve(splitting_.slots * tiling_.head_tiles * states * state_size_ * 4);
    // Never empty, since every shader binds the workspace.
    schedule_ = program.reserve(max(splitting_.enabled ? tiling_.token_tiles * schedule_fields * 4 : 0, 1));
    add_gather_steps(context_, config["buffers"]);
    add_summary_steps(context_);
  }

  Program build(const std::string& name, const std::function<void(Source&)>& add_kernel) {
    const Size scheduled = splitting_.scheduled * less(0, tiling_.token_tiles);
    const Size scheduled_grid = scheduled * splitting_.parts * tiling_.head_tiles;
    if (prepares_queries(problem_)) add_preparation();
    if (splitting_.enabled) add_schedule(scheduled);
    add_attention(name, scheduled_grid + less(splitting_.scheduled, 1) * tiling_.row_tiles(), add_kernel);
    if (splitting_.enabled) add_merge(scheduled_grid);
    return std::move(context_.program);
  }

 private:
  void add_work(Source& source, const Size& is_scheduled) const {
    add_hooks(source);
    add_tile_constants(source, shape_.rows, shape_.tile_keys);
    source.add_constant("schedule_fields", schedule_fields);
    source.add_accessor("batch", Symbol::batch);
    source.add_accessor("q_tokens", Symbol::q_tokens);
    source.add_accessor("least_span", Symbol::least_span);
    source.add_accessor("most_span", Symbol::most_span);
    source.add_accessor("token_tiles", tiling_.token_tiles);
    source.add_accessor("is_scheduled", is_scheduled);
    source.add_offset("schedule_memory", schedule_);
    source.add_skeleton("work.wgsl");
  }

  /// Returns the grid of a step that has so many work items.
  Size add_output(Source& source, const Size& work_items) const {
    source.add_constant("state_size", state_size_);
    source.add_offset("partial_memory", partials_);
    if (top_k_) return top_k_->add(source, work_items);
    add_rows(source, "out", problem_.out_format, problem_.geometry.value_dim);
    if (problem_.has("lse")) add_lse(source);
    source.add_skeleton("output.wgsl");
    return work_items;
  }

  void add_preparation() {
    const int q = problem_.index_of("q");
    const TensorAccess prepared = reserve_copy(context_, q);
    Source source(context_);
    add_work(source, 0);
    add_rows(source, "q", problem_.dtype, problem_.geometry.head_dim);
    add_row_offset(source, "prepared", problem_.operand(q), prepared);
    source.add_offset("destination", prepared.address.value);
    source.add_skeleton("prepare.wgsl");
    context_.program.steps.push_back(source.finish("prepare", tiling_.row_tiles(), helper_threads));
    context_.tensors[static_cast<std::size_t>(q)] = prepared;
  }

  void add_schedule(const Size& grid) {
    Source source(context_);
    add_work(source, 1);
    add_schedule_constants(source, splitting_, shape_.tile_keys);
    source.add_accessor("wanted_parts", splitting_.wanted_parts);
    source.add_skeleton("schedule.wgsl");
    context_.program.steps.push_back(source.finish("schedule", grid, helper_threads));
  }

  void add_attention(const std::string& name, const Size& work_items, const std::function<void(Source&)>& add_kernel) {
    const Geometry& geometry = problem_.geometry;
    const bool has_v = problem_.has("v");
    Source source(context_);
    add_work(source, splitting_.scheduled);
    const Size grid = add_output(source, work_items);
    add_rows(source, "q", prepares_queries(problem_) ? Format::f32 : problem_.dtype, geometry.head_dim);
    add_rows(source, "k", problem_.k_format, geometry.head_dim);
    if (has_v) add_rows(source, "v", problem_.v_format, geometry.value_dim);
    if (geometry.pe_dim > 0) {
      for (const char* part : {"q_pe", "k_pe"}) add_rows(source, part, problem_.dtype, geometry.pe_dim);
    }
    source.add_skeleton("keys.wgsl", {{"values", has_v ? "v" : "k"}});
    source.add_skeleton("quads.wgsl");
    source.add("\n");
    source.add_constant("padded_rows", shape_.padded_rows);
    add_kernel(source);
    context_.program.steps.push_back(source.finish(name, grid, shape_.threads, shape_.shared_bytes));
  }

  void add_merge(const Size& work_items) {
    Source source(context_);
    add_work(source, 1);
    const Size grid = add_output(source, work_items);
    source.add_skeleton(top_k_ ? "indexer_merge.wgsl" : "merge.wgsl");
    context_.program.steps.push_back(source.finish("merge", grid, helper_threads));
  }

  const Problem& problem_;
  AttentionShape shape_;
  Context context_;
  Tiling tiling_;
  Splitting splitting_;
  std::optional<TopK> top_k_;
  int state_size_;
  Size partials_, schedule_;
};

}  // namespace

int depth_chunks(const Problem& problem) {
  return chunks_of(problem.geometry.head_dim) + chunks_of(problem.geometry.pe_dim);
}

int value_chunks(const Problem& problem) { return chunks_of(problem.geometry.value_dim); }

int common_shared_bytes(int padded_rows, int tile_keys) {
  // `agreed`, `greatest` and `places`. Each variable counts as a multiple of 16 bytes.
  return static_cast<int>(16 + 4 * padded_rows + round_up(8 * tile_keys, 16));
}

std::vector<Knob> common_knobs(const Request& request) {
  const Target& target = request.target;
  std::vector<Knob> knobs = splitting_knobs(request);
  knobs.push_back({"subgroups", has_subgroups(target) ? std::vector{1, 0} : std::vector{0}, 1, 0});
  Knob& buffers = knobs.emplace_back(Knob{"buffers", {guaranteed_buffers}, target.buffers, guaranteed_buffers});
  const int useful = std::min(buffers_wanted(request.problem), target.buffers);
  if (useful > guaranteed_buffers) buffers.swept.push_back(useful);
  return knobs;
}

std::string limits_objection(const Request& request, const Config& config, const AttentionShape& shape) {
  if (config["subgroups"] != 0 && !has_subgroups(request.target)) return "the device has no subgroups";
  if (shape.threads > guaranteed_threads)
    return fmt::format("it needs {} threads, but a workgroup has {}", shape.threads, guaranteed_threads);
  if (shape.shared_bytes <= request.target.shared_bytes) return {};
  return fmt::format("it needs {} bytes of workgroup memory, but the device has {}", shape.shared_bytes,
                     request.target.shared_bytes);
}

double portability_penalty(const Request& request, const Config& config, const AttentionShape& shape) {
  // It must outweigh what more memory gains, which grows with the heads.
  const double memory = 1.5 * std::max(1.0, (depth_chunks(request.problem) + value_chunks(request.problem)) / 64.0);
  return (shape.shared_bytes > guaranteed_shared_bytes ? memory : 1) *
         (config["buffers"] > guaranteed_buffers ? 1.02 : 1);
}

Program build_attention(const Request& request, const Config& config, const std::string& name,
                        const AttentionShape& shape, const std::function<void(Source&)>& add_kernel) {
  return AttentionSteps(request, config, shape).build(name, [&](Source& source) {
    if (config["subgroups"] != 0) source.use_subgroups();
    add_kernel(source);
  });
}

}  // namespace attnjit::webgpu
