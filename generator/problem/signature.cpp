#include "generator/problem/signature.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "generator/language/checker.h"
#include "generator/language/settings.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

/// Null while `expr` needs a dim for which `lookup` has no value.
template <class Lookup>
std::optional<std::int64_t> fold(Expr expr, const Lookup& lookup) {
  Graph graph;
  const Expr folded = graph.import(expr, [&](Expr node, const auto&) {
    const std::optional<std::int64_t> value =
        node->op == Op::variable ? lookup(static_cast<Var>(node->index)) : std::nullopt;
    return value ? graph.integer(static_cast<double>(*value)) : Expr();
  });
  return folded.constant() ? std::optional(static_cast<std::int64_t>(folded->value)) : std::nullopt;
}

void complete_dims(const Definition& definition, KnownDims& known, const KnownDims& fallback) {
  const auto lookup = [&](Var var) {
    const auto found = known.find(name_of(var));
    return found == known.end() ? std::nullopt : std::optional(found->second);
  };
  const auto offer = [&](const std::string& name, std::int64_t value) {
    if (!definition.dims.contains(name)) known.emplace(name, value);
  };
  offer("pe_dim", 0);
  offer("block", 1);
  offer("top_k", 0);
  for (const auto& [name, value] : fallback) offer(name, value);
  // Settings may name each other in any order.
  for (std::size_t before = 0; before != known.size();) {
    before = known.size();
    for (const auto& [name, dim] : definition.dims) {
      if (const auto value = fold(dim.value, lookup)) known.emplace(name, *value);
    }
    for (const auto& [name, like] : {std::pair{"value_dim", Var::head_dim},
                                     {"rope_dim", Var::head_dim},
                                     {"kv_heads", Var::heads},
                                     {"heads", Var::kv_heads}}) {
      if (const auto value = lookup(like)) offer(name, *value);
    }
  }
  for (const auto& [name, dim] : definition.dims) {
    const auto value = fold(dim.value, lookup);
    if (!value) reject_at(dim.where, fmt::format("'{}' depends on itself", name));
    if (*value != known.at(name)) {
      reject_at(dim.where, fmt::format("the spec has {} = {}, but the tensors have {}", name, *value, known.at(name)));
    }
  }
  for (const auto& [name, value] : known) {
    const std::string objection = name == "top_k" && !definition.dims.contains(name) ? "" : dim_objection(name, value);
    if (!objection.empty()) reject("{}", objection);
  }
}

void check_geometry(const Modes& modes, const Signature& signature) {
  const Geometry& geometry = signature.geometry;
  if (modes.kind != Kind::append && geometry.heads % geometry.kv_heads != 0) {
    reject("heads ({}) must be a multiple of kv_heads ({})", geometry.heads, geometry.kv_heads);
  }
  if (modes.value_is_key && geometry.value_dim > geometry.head_dim) {
    reject("with value = k, value_dim ({}) cannot exceed head_dim ({})", geometry.value_dim, geometry.head_dim);
  }
  if (modes.rope != Rope::none && (geometry.rope_dim % 2 != 0 || geometry.rope_dim > geometry.head_dim)) {
    reject("rope_dim ({}) must be even and at most head_dim ({})", geometry.rope_dim, geometry.head_dim);
  }
  const auto check_blocks = [](Format format, std::string_view name, int dim) {
    if (is_block_format(format) && dim % quant_block != 0) {
      reject("{} needs a {} that is a multiple of {}, but it is {}", name_of(format), name, quant_block, dim);
    }
  };
  check_blocks(signature.k_format, "head_dim", geometry.head_dim);
  if (modes.has_values()) check_blocks(signature.v_format, "value_dim", geometry.value_dim);
}

const TensorView& required(const Tensors& tensors, std::string_view name, std::size_t least_rank,
                           std::size_t most_rank) {
  const TensorView* view = tensors.find(name);
  if (view == nullptr) {
    std::vector<std::string> given;
    for (const auto& entry : tensors) given.push_back(entry.first);
    reject("the tensor '{}' is missing (given: {})", name,
           given.empty() ? "none" : fmt::to_string(fmt::join(given, ", ")));
  }
  if (view->shape.size() < least_rank || view->shape.size() > most_rank) {
    reject("the tensor '{}' must have {} axes{}, but its shape is [{}]", name, least_rank,
           least_rank < most_rank ? " or more" : "", fmt::join(view->shape, ", "));
  }
  return *view;
}

std::int64_t from_end(const TensorView& view, std::size_t axis) { return view.shape[view.shape.size() - axis]; }

Format format_of(std::string_view name, const TensorView& view, std::optional<Format> stated) {
  for (const Format format : {Format::f32, Format::f16, Format::bf16}) {
    if (stored_dtype(format) == view.dtype) return stated.value_or(format);
  }
  reject("the tensor '{}' must be f32, f16 or bf16, but is {}", name, name_of(view.dtype));
}

std::int64_t values_in_row(const TensorView& view, std::optional<Format> format) {
  const std::int64_t extent = from_end(view, 1);
  if (!format || !is_block_format(*format)) return extent;
  if (extent % block_bytes(*format) != 0) {
    reject("the last axis of 'v' must hold whole {} blocks of {} bytes, but is {}", name_of(*format),
           block_bytes(*format), extent);
  }
  return extent / block_bytes(*format) * quant_block;
}

}  // namespace

int Geometry::operator[](Var dim) const {
  return std::array{heads, kv_heads, head_dim, value_dim, pe_dim, rope_dim, block}.at(static_cast<std::size_t>(dim));
}

int Geometry::evaluate(Expr of_dims) const {
  return static_cast<int>(
      fold(of_dims, [&](Var dim) { return std::optional<std::int64_t>((*this)[dim]); }).value_or(0));
}

Format Signature::operand_format() const {
  const std::array formats = {dtype, k_format, v_format};
  if (std::ranges::count(formats, Format::bf16) > 0) return Format::bf16;
  return std::ranges::count(formats, Format::f32) == std::ssize(formats) ? Format::f32 : Format::f16;
}

Signature make_signature(const Definition& definition, Format dtype, KnownDims known, const KnownDims& fallback) {
  complete_dims(definition, known, fallback);
  const auto dim = [&](const char* name) { return known.contains(name) ? static_cast<int>(known.at(name)) : 0; };
  const Modes& modes = definition.modes;
  const Format k_format = modes.k_dtype.value_or(dtype);
  const Signature signature{
      .geometry = {dim("heads"), dim("kv_heads"), dim("head_dim"), dim("value_dim"), dim("pe_dim"), dim("rope_dim"),
                   dim("block"), dim("top_k"), modes.kv_layout == Layout::paged ? dim("page_size") : 0},
      .dtype = dtype,
      .k_format = k_format,
      .v_format = modes.value_is_key ? k_format : modes.v_dtype.value_or(dtype),
      .out_format = modes.out_dtype.value_or(dtype)};
  check_geometry(modes, signature);
  return signature;
}

Signature infer_signature(const Definition& definition, const Tensors& tensors) {
  const Modes& modes = definition.modes;
  if (modes.kind == Kind::compressor || modes.kind == Kind::merge) {
    const bool merge = modes.kind == Kind::merge;
    const char* name = merge ? "outs" : "x";
    const TensorView& lead = required(tensors, name, merge ? 2 : 3, merge ? Dims::max_rank : 3);
    Signature signature = make_signature(definition, format_of(name, lead, modes.dtype),
                                         {{"head_dim", from_end(lead, 1)}}, {{"heads", 1}});
    signature.merge_rank = static_cast<int>(lead.shape.size());
    return signature;
  }

  const bool append = modes.kind == Kind::append;
  const char* name = append ? "k_new" : "q";
  const std::size_t lead_rank = append || modes.q_layout == Layout::ragged ? 3 : 4;
  const std::size_t cache_rank = modes.kv_layout == Layout::ragged ? 3 : 4;
  const std::size_t head_axis = modes.heads_first ? 3 : 2;
  const TensorView& lead = required(tensors, name, lead_rank, lead_rank);
  const TensorView& k = required(tensors, "k", cache_rank, cache_rank);
  KnownDims known = {{"head_dim", from_end(lead, 1)}, {"kv_heads", from_end(k, head_axis)}};
  if (!append) known.emplace("heads", from_end(lead, head_axis));
  if (modes.kv_layout == Layout::paged) known.emplace("page_size", from_end(k, modes.heads_first ? 2 : 3));
  if (modes.has_values()) {
    known.emplace("value_dim", values_in_row(required(tensors, "v", cache_rank, cache_rank), modes.v_dtype));
  }
  Signature signature = make_signature(definition, format_of(name, lead, modes.dtype), known);
  const TensorView* table = tensors.find("page_table");
  signature.flat_page_table = tensors.find("page_offsets") != nullptr || (table != nullptr && table->shape.size() == 1);
  return signature;
}

DType stored_dtype(Format format) {
  static constexpr std::array dtypes = {DType::f32,  DType::f16, DType::bf16, DType::e4m3,
                                        DType::e5m2, DType::i8,  DType::u8,   DType::u8};
  return dtypes[static_cast<std::size_t>(format)];
}

Format float_format(DType dtype) {
  if (dtype == DType::f32) return Format::f32;
  return dtype == DType::f16 ? Format::f16 : Format::bf16;
}

int stored_bytes(Format format, int dim) {
  return stored_extent(format, dim) * static_cast<int>(size_of(stored_dtype(format)));
}

}  // namespace attnjit
