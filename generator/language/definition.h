#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "generator/expr/graph.h"
#include "generator/language/source.h"

namespace attnjit {

enum class Kind : std::uint8_t { attention, indexer, compressor, merge, append };
/// `kind = backward` and `kind = weights` are passes of `Kind::attention`: all that describes attention serves them.
enum class Pass : std::uint8_t { forward, backward, weights };
enum class Layout : std::uint8_t { dense, ragged, paged, ring };
enum class Normalize : std::uint8_t { softmax, sparsemax, none };
enum class Rope : std::uint8_t { none, half, interleaved };
/// How queries, keys, values and outputs are stored.
enum class Format : std::uint8_t { f32, f16, bf16, e4m3, e5m2, i8, q8_0, q4_0 };

/// The settings whose values are words. A format that is absent follows `dtype`, and `dtype` follows the tensors.
struct Modes {
  Kind kind = Kind::attention;
  Pass pass = Pass::forward;
  std::optional<Format> dtype, k_dtype, v_dtype, out_dtype;
  bool compute_e4m3 = false;
  Layout q_layout = Layout::dense;
  Layout kv_layout = Layout::dense;
  bool heads_first = false;  ///< axes = bhsd
  bool value_is_key = false;
  Normalize normalize = Normalize::softmax;
  Rope rope = Rope::none;
  bool sparse = false;
  bool overlap = false;
  bool absmax_scales = false;  ///< append_scales = absmax

  /// Whether there is a tensor `v`.
  bool has_values() const { return !value_is_key && kind != Kind::indexer && pass != Pass::weights; }
};

/// The settings whose values are expressions. `sink`, `q_norm` and `k_norm` may be null, and so is a `dropout` of 0.
struct Formulas {
  Expr k_start, q_start, scale, score, mask, keep, sink, out_scale, k_scale, v_scale;
  Expr q_norm, k_norm, norm_eps, rope_freq, rope_pos;
  Expr dropout, dropout_seed;
};

/// An int that depends at most on the dims, and so is known when a kernel is generated.
struct DimExpr {
  Expr value;
  Location where;
};

struct ParamDeclaration {
  std::string name;
  Type type;
  std::optional<double> default_value;
};

struct TensorDeclaration {
  struct Axis {
    enum class Kind : std::uint8_t { batch, q_len, kv_len, dim, any };
    Kind kind = Kind::any;
    DimExpr extent{};  ///< Of a `dim`.
  };

  std::string name;
  Type type;
  std::vector<Axis> axes;
  Expr example;  ///< May be null.
};

/// A checked spec.
struct Definition {
  std::deque<Source> sources;  ///< The file, then overrides and defaults. Locations point into these.
  std::map<std::string, std::string> overrides;
  Graph graph;
  Modes modes;
  Formulas formulas;
  std::map<std::string, DimExpr, std::less<>> dims;  ///< Those of `heads` ... `block` and `top_k` that are set.
  std::vector<ParamDeclaration> params;
  std::vector<TensorDeclaration> tensors;

  const std::string& name() const { return sources.front().name; }
};

}  // namespace attnjit
