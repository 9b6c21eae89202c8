#pragma once

#include <memory>
#include <string>

#include "generator/gpu/source.h"
#include "generator/gpu/split_kv.h"

namespace attnjit::gpu {

/// How a kernel that scores queries against keys is tiled and launched.
struct AttentionShape {
  RowTile rows;
  int tile_keys;
  int threads;
  int shared_bytes = 0;
  int most_blocks = 0;                  ///< If not 0, the grid is persistent: so many blocks share out the work items.
  bool draws_items = false;             ///< From a counter. Otherwise they take them in turn.
  int buffered_ranks = 0;               ///< Of an indexer's top-k.
  std::int64_t block_memory_bytes = 0;  ///< Of the workspace, for each block of a persistent grid.
};

/// The step driver. Around a family's kernel it puts the mask's summaries, the split-KV schedule and the combine step.
class AttentionSteps {
 public:
  using AddKernel = std::function<void(Source&)>;

  AttentionSteps(const Platform& platform, const Request& request, const Config& config, const AttentionShape& shape);

  Context& context() { return context_; }
  const Platform& platform() const { return platform_; }
  const AttentionShape& shape() const { return shape_; }
  const Tiling& tiling() const { return tiling_; }
  /// Adds a step of a block for each whole tile, which has the hooks and the work distribution but no rows.
  void add_tile_step(const std::string& name, const AddKernel& add_kernel);
  /// Adds the rest. `add_kernel` adds the constants and the skeleton whose entry point is `name`.
  Program finish(const std::string& name, const AddKernel& add_kernel);
  /// For a caller that adds the rest itself: a step with the hooks, the work distribution and the inputs' rows.
  std::unique_ptr<Source> begin_scoring() const;
  Program take_program();

 private:
  std::unique_ptr<Source> begin_step(const Size& is_scheduled) const;
  /// Returns the grid of a step that has so many work items.
  Size add_outputs(Source& source, const Size& work_items) const;
  void add_schedule_step(const Size& grid, const Size& draws_items);
  void add_combine_step(const Size& work_items);

  const Platform& platform_;
  AttentionShape shape_;
  Context context_;
  Tiling tiling_;
  SplitKv split_;
  bool is_indexer_;
  int state_words_;  ///< What a split leaves of a row, or of an indexer's list.
  Size partials_, schedule_, counter_, block_memory_;
};

/// A family whose kernel the step driver serves. By default it computes attention in one pass over the keys.
class AttentionFamily : public Family {
 public:
  explicit AttentionFamily(const Platform& platform) : platform_(&platform) {}

  std::string objection(const Request& request) const override { return one_pass_attention_objection(request.problem); }
  std::string config_objection(const Request& request, const Config& config) const override;
  TileExtents tile(const Request& request, const Config& config) const final;
  Program build(const Request& request, const Config& config) const final;

 protected:
  const Platform& platform() const { return *platform_; }

  virtual AttentionShape shape(const Request& request, const Config& config) const = 0;
  /// Adds the family's constants, and includes its skeleton.
  virtual void add_kernel(Source& source, const Request& request, const Config& config) const = 0;
  virtual std::string entry_point() const { return std::string(name()); }
  virtual void add_first_steps(AttentionSteps& /*steps*/, const Config& /*config*/) const {}

 private:
  const Platform* platform_;
};

/// Whether the rows that matter in a tile are those of a single token.
bool has_one_token(const Request& request);

}  // namespace attnjit::gpu
