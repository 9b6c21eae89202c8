#include "runtime/self_check/sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "generator/gpu/split_kv.h"
#include "generator/language/settings.h"
#include "runtime/database/search_path.h"
#include "support/elements.h"
#include "support/errors.h"
#include "support/views.h"

namespace attnjit {
namespace {

using Bytes = std::vector<std::byte>;

constexpr int sequences = 2;
constexpr int shortfall = 21;      ///< Of the second sequence's keys.
constexpr std::byte poison{0xff};  ///< NaN in every float type.

std::size_t bytes_of(const TensorView& view) {
  const std::int64_t elements = count_elements(view.shape);
  return static_cast<std::size_t>(elements) * size_of(view.dtype);
}

Problem sample_problem(const Request& request) {
  const auto definition = Spec::parse(sample_spec(request.problem), {}, "<self-check>").definition();
  Problem problem(definition, make_signature(*definition, request.problem.dtype, {}));
  problem.row_alignment = request.target.row_alignment;
  for (Operand& operand : problem.operands) {
    operand.present = operand.name != "q_lens";
    operand.dtype = operand.accepted.front();
    if (!operand.has_rows()) continue;
    const TensorView rows{nullptr, operand.dtype, {2, operand.axes.back().extent}};
    operand.stride_class = stride_class_of(rows, problem.row_alignment);
  }
  return problem;
}

/// Values within 2 of `middle`, which spread a row's weights unevenly.
Bytes random_values(const TensorView& view, Format format, std::minstd_rand& random, double middle = 0) {
  Bytes bytes(bytes_of(view));
  const bool blocks = is_block_format(format);
  std::uniform_real_distribution<double> value(blocks ? 0 : middle - 2, blocks ? 255 : middle + 2);
  for (std::size_t at = 0; at < bytes.size(); at += size_of(view.dtype))
    write_element(view.dtype, &bytes[at], value(random));
  for (std::size_t at = 0; blocks && at < bytes.size(); at += static_cast<std::size_t>(block_bytes(format)))
    write_element(DType::f16, &bytes[at], format == Format::q8_0 ? 1.0 / 64 : 1.0 / 4);
  return bytes;
}

Bytes make_input(const Problem& problem, const std::string& name, const TensorView& view, std::int64_t keys,
                 std::minstd_rand& random) {
  if (name == "kv_lens") {
    Bytes lengths(bytes_of(view));
    write_element(view.dtype, lengths.data(), static_cast<double>(keys));
    write_element(view.dtype, &lengths[size_of(view.dtype)], static_cast<double>(keys - shortfall));
    return lengths;
  }
  // Both kernels get the same made-up `out` and `lse`. With this one, the weights are of a usual size.
  if (name == "lse") return random_values(view, Format::f32, random, 3);
  const Format format = name == "k" ? problem.k_format : name == "v" ? problem.v_format : problem.dtype;
  Bytes bytes = random_values(view, format, random);
  if (name == "k" || name == "v" || name == "k_pe")
    std::fill(bytes.end() - std::ssize(bytes) / (sequences * keys) * shortfall, bytes.end(), poison);
  return bytes;
}

}  // namespace

std::string sample_spec(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const int kv_heads = std::min(geometry.kv_heads, 2);
  return fmt::format(
      "heads = {}\nkv_heads = {}\nhead_dim = {}\nvalue_dim = {}\npe_dim = {}\ndtype = {}\nout_dtype = {}\n"
      "k_dtype = {}\n{}\n{}{}mask = k <= q\n",
      kv_heads * geometry.group(), kv_heads, geometry.head_dim, geometry.value_dim, geometry.pe_dim,
      name_of(problem.dtype), name_of(problem.out_format), name_of(problem.k_format),
      problem.modes().value_is_key ? "value = k" : fmt::format("v_dtype = {}", name_of(problem.v_format)),
      problem.modes().compute_e4m3 ? "compute = e4m3\n" : "",
      problem.modes().pass == Pass::backward ? "kind = backward\n" : "");
}

Sample::Sample(const Request& request, const Candidate& candidate)
    : target_(request.target),
      phase_(request.phase),
      batch_invariant_(request.batch_invariant),
      candidate_(candidate),
      problem_(sample_problem(request)) {
  const TileExtents tile = candidate.family->tile(request, candidate.config);
  const bool decode = phase_ == Phase::decode;
  const int tokens = decode ? 2 : tile.queries + 3;
  Symbols symbols;
  symbols[Symbol::batch] = sequences;
  symbols[Symbol::q_tokens] = tokens;
  // Enough for a pipeline's stages to be used again and, in decode, for split-KV.
  symbols[Symbol::kv_tokens] =
      std::max<std::int64_t>({3 * tile.keys, tokens, decode ? 2 * gpu::SplitKv::least_keys : 0}) + shortfall + 6;
  for (const Operand& operand : problem_.operands) {
    if (operand.present) shapes_.set(operand.name, {nullptr, operand.dtype, shape_of(operand, symbols)});
  }
}

Program Sample::suspect() const {
  std::string objection = candidate_.family->objection(request());
  if (objection.empty()) objection = candidate_.family->config_objection(request(), candidate_.config);
  if (!objection.empty()) unsupported("{}", objection);
  return candidate_.family->build(request(), candidate_.config);
}

Program Sample::trusted() const {
  for (const auto& [family, config] : list_candidates(request())) {
    if (!family->needs_self_check()) return family->build(request(), config);
  }
  unsupported("there is no family to compare it with");
}

Sample::Placed::Placed(const Sample& sample, const Device& device, SideStream& stream,
                       const std::vector<Program>& programs)
    : sample_(sample), device_(device), stream_(stream) {
  const Problem& problem = sample.problem_;
  const Binding binding(problem, sample.shapes_);
  std::minstd_rand random(1);
  for (auto [name, view] : sample.shapes_) {
    view.data = buffers_.emplace_back(device.allocate(bytes_of(view))).get();
    tensors_.set(name, view);
    if (problem.operand(name).use == Operand::Use::output) continue;
    const Bytes bytes = make_input(problem, name, view, binding.sizes().kv_len, random);
    stream.upload(view.data, bytes.data(), bytes.size());
  }
  for (const Program& program : programs)
    workspace_bytes_ = std::max(workspace_bytes_, program.workspace_bytes.evaluate(binding));
  workspace_ = device.allocate(static_cast<std::size_t>(workspace_bytes_ + workspace_alignment));
}

Plan Sample::Placed::load(const Program& program) const {
  const auto plan = std::make_shared<Plan::State>(Plan::State{.device = device_.state(),
                                                              .problem = sample_.problem_,
                                                              .largest = Binding(sample_.problem_, tensors_).sizes(),
                                                              .stages = {{{}, program}},
                                                              .workspace_bytes = workspace_bytes_});
  plan->load_kernels(device_.state()->database);
  return Plan(plan);
}

Sample::Rows Sample::Placed::run(const Plan& plan) const {
  std::vector<const TensorView*> outputs;
  for (const Operand& operand : sample_.problem_.operands) {
    if (operand.use == Operand::Use::output) outputs.push_back(tensors_.find(operand.name));
  }
  const auto spoil = [&](void* buffer, std::size_t bytes) {
    if (bytes > 0) stream_.upload(buffer, Bytes(bytes, poison).data(), bytes);
  };
  spoil(workspace_.get(), plan.workspace_bytes());
  for (const TensorView* view : outputs) spoil(view->data, bytes_of(*view));
  stream_.run([&](void* stream) { plan.launch(tensors_, {.stream = stream, .workspace = workspace_.get()}); });
  Rows rows;
  for (const TensorView* view : outputs) {
    Bytes bytes(bytes_of(*view));
    stream_.download(bytes.data(), view->data, bytes.size());
    const bool is_lse = view == tensors_.find("lse");
    const auto width = static_cast<std::size_t>(is_lse ? 1 : view->shape[view->shape.size() - 1]);
    const std::size_t step = size_of(view->dtype);
    for (std::size_t at = 0; at < bytes.size(); at += width * step) {
      std::vector<double>& row = rows.emplace_back(width);
      read_elements(view->dtype, &bytes[at], static_cast<std::int64_t>(step), row);
      if (is_lse) row[0] = std::exp(row[0]);
    }
  }
  return rows;
}

}  // namespace attnjit
