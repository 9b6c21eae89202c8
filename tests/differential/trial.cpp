#include "tests/differential/trial.h"

#include <algorithm>
#include <set>

#include "runtime/device_state.h"
#include "support/elements.h"
#include "support/errors.h"
#include "tests/differential/guarded_memory.h"
#include "tests/differential/random_candidate.h"
#include "tests/emulator/cuda/allow_global_races.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"

namespace attnjit::test {
namespace {

/// Says where `append` changed a slot that it was not given, if it did.
std::string stray_append(const HostBinding& host, const Workload& workload, const HostTensors& outputs) {
  std::set<std::int64_t> given;
  for (std::int64_t token = 0; token < workload.inputs.at("slots").elements(); ++token)
    given.insert(host.index("slots", {token}));
  std::string stray;
  for (const auto& [name, tensor] : outputs) {
    const std::byte* before = workload.inputs.at(name).bytes().data();
    for_each_slot(host.problem().operand(name), tensor, [&](std::int64_t slot, std::span<std::byte> row) {
      if (!given.contains(slot) && !std::equal(row.begin(), row.end(), before + (row.data() - tensor.bytes().data())))
        stray = fmt::format("'{}' was changed in slot {}", name, slot);
    });
  }
  return stray;
}

RandomInputs with_forward_results(const Device& device, RandomInputs inputs) {
  const emulator::AllowGlobalRaces overlaps(!inputs.has_one_answer);
  inputs.workload = run_forward(device, inputs.workload);
  return inputs;
}

}  // namespace

Trial::Trial(const Device& device, const RandomSpec& spec, const Dice& fixed, const Dice& free)
    : device_(device),
      fixed_(fixed),
      free_(free),
      inputs_(
          with_forward_results(device, random_inputs(Spec::parse(spec.text), random_shape(spec, free.about("shape")),
                                                     fixed.about("inputs"), free.about("inputs")))),
      host_(inputs_.workload),
      outputs_(inputs_.workload.make_outputs()) {
  if (host_.problem().index_of("max_scores") >= 0 && fixed_.about("max_scores").one_in(4))
    outputs_.emplace("max_scores", HostTensor(DType::f32, outputs_.at("lse").shape()));
  if (fixed_.one_in(3)) outputs_.erase("lse");
  if (Dice left_out = fixed_.about("weights"); left_out.one_in(2))
    outputs_.erase(left_out.pick({"weights", "key_totals"}));
  if (Dice wanted = fixed_.about("gradients"); wanted.one_in(2))
    std::erase_if(outputs_, [&](const auto& output) { return output.first.starts_with("grad_") && wanted.one_in(2); });
  const Disorder most = spec.is_usual ? fixed_.pick({Disorder::none, Disorder::padded, Disorder::reversed})
                                      : fixed_.pick({Disorder::padded, Disorder::unaligned, Disorder::scattered});
  for (const HostTensors* tensors : {&outputs_, &inputs_.workload.inputs}) {
    for (const auto& [name, tensor] : *tensors) place(name, tensor, most);
  }
}

Plan Trial::plan() {
  const Target& target = device_.state()->backend->target();
  const Problem problem(inputs_.workload.spec.definition(), tensors_, target.row_alignment);
  PlanOptions options;
  if (free_.one_in(3)) {
    const Sizes sizes = host_.binding().sizes();
    options.largest = {sizes.batch + free_.size(9), sizes.query_tokens + free_.size(200),
                       sizes.kv_len + free_.size(3000)};
  }
  // A deterministic plan has its decode kernel only if nothing is forced.
  const bool invariant = device_.state()->deterministic;
  if (!fixed_.one_in(invariant ? 2 : 4)) {
    // Either phase's kernel must take any lengths.
    const Phase phase = invariant ? Phase::prefill : fixed_.pick({Phase::decode, Phase::prefill});
    options.typical = {1, phase == Phase::decode ? 1 : 1000};
    const auto [family, config] = random_candidate({problem, target, phase, invariant}, fixed_.about("config"));
    options.family = family->name();
    options.config = config.text();
  }
  return device_.plan(inputs_.workload.spec, tensors_, options);
}

std::string Trial::run(const Plan& plan) {
  const emulator::AllowGlobalRaces overlaps(!inputs_.has_one_answer);
  const Buffer workspace = make_workspace(plan.workspace_bytes());
  const LaunchOptions options{.workspace = workspace.get(), .params = inputs_.workload.params};
  if (free_.about("prepared").one_in(3)) {
    const PreparedBatch batch = plan.prepare(tensors_, options);
    for (int layer = 0; layer < 2; ++layer) batch.launch(tensors_, options);
  } else {
    plan.launch(tensors_, options);
  }
  for (const auto& [name, tensor] : placed_) {
    if (outputs_.contains(name) ? !tensor.read_back(outputs_.at(name)) : tensor.was_written())
      return fmt::format("the launch wrote where it must not, in the buffer of '{}'", name);
  }
  if (host_.problem().modes().kind == Kind::append) {
    if (std::string stray = stray_append(host_, inputs_.workload, outputs_); !stray.empty()) return stray;
  }
  constexpr double effort = 1e7;
  return inputs_.has_one_answer ? Verifier(host_, effort).check(outputs_).failure : "";
}

std::string Trial::description() const {
  std::string text;
  for (const auto& [name, tensor] : placed_) {
    text += fmt::format("{}: {}", name, tensor.description());
    if (const auto input = inputs_.workload.inputs.find(name);
        !outputs_.contains(name) && !is_float(input->second.dtype())) {
      for (std::int64_t i = 0; i < std::min<std::int64_t>(input->second.elements(), 8); ++i)
        text += fmt::format("{} {}", i == 0 ? ", starting" : "", input->second.get(i));
    }
    text += "\n";
  }
  for (const auto& [name, value] : inputs_.workload.params) text += fmt::format("{} = {}\n", name, value);
  return text;
}

void Trial::place(const std::string& name, const HostTensor& tensor, Disorder most) {
  if (placed_.contains(name)) return;
  const bool has_rows = host_.problem().operand(name).has_rows();
  Disorder disorder = fixed_.about(name).one_in(3) ? Disorder::none : most;
  if (!has_rows && free_.one_in(3)) disorder = Disorder::scattered;
  const bool decides_kernel = has_rows && disorder >= Disorder::unaligned;
  const Dice dice = (decides_kernel ? fixed_ : free_).about(name + " strides");
  const auto repeated = inputs_.repeated_axes.find(name);
  const auto axis = repeated == inputs_.repeated_axes.end() ? std::nullopt : std::optional(repeated->second);
  tensors_.set(name, placed_.try_emplace(name, device_, tensor, disorder, dice, axis).first->second.view());
}

/// In any state and, where it is named by its address, at any alignment.
Buffer Trial::make_workspace(std::size_t bytes) {
  const Backend& backend = *device_.state()->backend;
  const Target::Api api = backend.target().api;
  const bool has_handles = api == Target::Api::metal || api == Target::Api::webgpu;
  const std::size_t skipped = has_handles ? 0 : free_.pick({0U, 1U, 100U});
  const std::vector<std::byte> contents(skipped + bytes, static_cast<std::byte>(free_.pick({0xff, 0xff, 0x7f, 0})));
  Buffer buffer = backend.uses_host_memory()
                      ? allocate_guarded(contents.size(), free_.pick({Edge::start, Edge::end, Edge::end}))
                      : device_.allocate(contents.size());
  device_.upload(buffer.get(), contents.data(), contents.size());
  return {buffer, static_cast<std::byte*>(buffer.get()) + skipped};
}

}  // namespace attnjit::test
