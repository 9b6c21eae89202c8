#pragma once

#include "generator/gpu/attention.h"

// The families in plain f32 arithmetic, which serve any C++ platform, format, head size and strides.

namespace attnjit::gpu {

/// Of one row in shared memory, as f32.
inline int query_bytes(const Geometry& geometry) { return 4 * (geometry.head_dim + geometry.pe_dim); }

class PortableFamily final : public AttentionFamily {
 public:
  using AttentionFamily::AttentionFamily;

  std::string_view name() const override { return "portable"; }
  std::vector<Knob> knobs(const Request& request) const override;
  std::string config_objection(const Request& request, const Config& config) const override;
  double cost(const Request& request, const Config& config) const override;

 private:
  AttentionShape shape(const Request& request, const Config& config) const override;
  void add_kernel(Source& source, const Request& request, const Config& config) const override;
};

class SparsemaxFamily final : public AttentionFamily {
 public:
  using AttentionFamily::AttentionFamily;

  std::string_view name() const override { return "sparsemax"; }
  std::string objection(const Request& request) const override { return sparsemax_objection(request.problem); }
  std::vector<Knob> knobs(const Request& request) const override;
  double cost(const Request& request, const Config& config) const override;

 private:
  AttentionShape shape(const Request& request, const Config& config) const override;
  void add_kernel(Source& source, const Request& request, const Config& config) const override;
};

/// A thread for each key of a tile. A subclass may compute the scores in another way.
class IndexerFamily : public AttentionFamily {
 public:
  using AttentionFamily::AttentionFamily;

  std::string_view name() const override { return "indexer"; }
  std::string objection(const Request& request) const override { return indexer_objection(request.problem); }
  std::vector<Knob> knobs(const Request& request) const final;
  std::string config_objection(const Request& request, const Config& config) const final;
  double cost(const Request& request, const Config& config) const override;

 private:
  AttentionShape shape(const Request& request, const Config& config) const final;
  /// The shared memory for the scores of `keys`, which should stay within `room`.
  virtual std::int64_t score_bytes(const Geometry& geometry, int keys, int room) const;
  void add_kernel(Source& source, const Request& request, const Config& config) const override;
};

}  // namespace attnjit::gpu
