// The wgmma families against the reference, on the sm_90 device, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <algorithm>
#include <cstdlib>
#include <random>

#include "runtime/device_state.h"
#include "runtime/self_check/self_check.h"
#include "support/errors.h"
#include "tests/gpu/graphs.h"

namespace attnjit::test {
namespace {

const Backend& backend() { return *device().state()->backend; }

/// A causal problem. Made-up caches hold NaN beyond each sequence's end.
struct Case {
  std::string spec;
  std::string shape;
  std::string config{};
  bool is_quick = false;  ///< Each case costs a compile, so a quick run prefers these.

  /// Where the shape names no batch, it has more items than the device has multiprocessors.
  Workload workload(Lengths lengths = Lengths::uneven) const {
    const auto unless_in = [](const std::string& text, const char* name, const std::string& addition) {
      return text.find(name) == std::string::npos ? addition + text : text;
    };
    const std::string text = unless_in(unless_in(spec, "dtype", "dtype = f16\n"), "mask", "mask = k <= q\n");
    const std::string sizes = unless_in(shape, "batch", fmt::format("batch={},", backend().target().workers / 2 + 1));
    Workload made = make(text, sizes, lengths);
    if (!is_quick) return made;
    // Absent lengths become ones that clamp, so that all tests of a case share one kernel.
    for (const char* name : {"q_lens", "kv_lens"}) {
      const auto [entry, is_new] = made.inputs.try_emplace(name, DType::i32, Dims{Shape::parse(sizes).batch});
      for (std::int64_t b = 0; is_new && b < entry->second.elements(); ++b) entry->second.set(b, 1e9);
    }
    return made;
  }
};

/// The settings, shapes and cases that more than one test takes.
struct Common {
  std::string paged = "kv_layout = paged\n";
  std::string latent = "pe_dim = 64\nvalue = k\n";
  std::string prompt = "q_len=200,kv_len=400,heads=2,kv_heads=1,";
  std::string step = "q_len=1,kv_len=300,heads=8,kv_heads=2,";
  std::string latent_step = "q_len=3,kv_len=200,kv_heads=1,head_dim=512,";

  Case dense_prompt{"dtype = bf16", prompt + "head_dim=128", "", true};
  Case paged_prompt{paged + "q_layout = ragged", prompt + "head_dim=64,page_size=16", "", true};
  Case paged_step{paged, step + "head_dim=128,page_size=16", "", true};
  Case paged_latent{paged + latent, latent_step + "heads=64,page_size=16", "", true};
};

PlanOptions options_for(const Workload& workload, const std::string& config = "") {
  const bool is_wide = HostBinding(workload).problem().geometry.value_dim > 256;
  return {.family = is_wide ? "wgmma_wide" : "wgmma", .config = config};
}

/// All four of the emulator's schedules in a full run, or else one that the description picks. Hardware ignores them.
void for_schedules(const std::string& description, const std::function<void()>& work) {
  for (int round = 0; round < rounds(1, 4); ++round) {
    const std::string schedule = std::to_string((stable_hash(description) + round) % 4);
    INFO("schedule " << schedule);
    setenv("ATTNJIT_EMULATE_SCHEDULE", schedule.c_str(), 1);
    work();
  }
}

void check(const Workload& workload, const std::string& config = "") {
  Runner runner(device(), workload);
  const Plan plan = runner.plan(options_for(workload, config));
  INFO(plan.choices().front().config);
  const HostBinding host(workload);
  const Verifier verifier(host);
  for_schedules(describe(workload) + config, [&] { CHECK(verifier.check(runner.run(plan)).failure == ""); });
}

/// A quick run takes the quick cases, or the first if there is none.
void check(std::vector<Case> cases) {
  if (rounds(0, 1) == 0) {
    if (std::ranges::none_of(cases, &Case::is_quick)) {
      cases.resize(1);
    } else {
      std::erase_if(cases, [](const Case& each) { return !each.is_quick; });
    }
  }
  for (const Case& each : cases) {
    INFO(each.spec << "\n" << each.shape);
    check(each.workload(), each.config);
  }
}

struct Restride {
  const char* tensor;
  Axis::Role axis;
  int factor;  ///< 0 or -1.
};

/// Launches a plan for row-major tensors on one whose axis is broadcast or reversed.
void check_restrided(const Workload& workload, const Restride& change) {
  const Runner runner(device(), workload);
  const Plan plan = runner.plan(options_for(workload));
  const auto axis =
      static_cast<std::size_t>(HostBinding(workload).problem().operand(change.tensor).axis_of(change.axis));
  INFO(std::string(change.tensor) << ", axis " << axis << " times " << change.factor);
  const auto restride = [&](Tensors tensors) {
    TensorView view = *tensors.find(change.tensor);
    Dims strides;
    for (std::size_t i = 0; i < view.shape.size(); ++i) strides.push_back(view.stride(i));
    if (change.factor < 0)
      view.byte_offset = static_cast<std::size_t>((view.shape[axis] - 1) * strides[axis]) * size_of(view.dtype);
    strides[axis] *= change.factor;
    view.strides = strides;
    tensors.set(change.tensor, view);
    return tensors;
  };
  const Buffer workspace = device().allocate(plan.workspace_bytes());
  const HostBinding host(workload.spec, restride(views_of(workload.inputs)), {});
  const Verifier verifier(host);
  for_schedules(fmt::format("{} {} {}", change.tensor, axis, change.factor), [&] {
    plan.launch(restride(runner.tensors()), {.workspace = workspace.get()});
    CHECK(verifier.check(download_outputs(runner, workload)).failure == "");
  });
}

/// Each legal config that differs from the default in one knob, but for what the cost model changes to make it legal.
std::vector<std::string> other_configs(const Workload& workload) {
  const Runner runner(device(), workload);
  const Problem problem(workload.spec.definition(), runner.tensors(), backend().target().row_alignment);
  const Request request{problem, backend().target(), phase_of(problem, HostBinding(workload).binding().sizes())};
  const auto [family, usual] = list_candidates(request, {options_for(workload).family}).front();
  std::vector<std::string> configs;
  for (Knob& knob : family->knobs(request)) {
    knob.swept.push_back(knob.least);
    if (knob.most < 1000) knob.swept.push_back(knob.most);
    for (const int value : knob.swept) {
      const Candidate other = find_candidate(request, family->name(), fmt::format("{}={}", knob.name, value));
      if (other.family != nullptr && other.config != usual && std::ranges::count(configs, other.config.text()) == 0)
        configs.push_back(other.config.text());
    }
  }
  return configs;
}

}  // namespace

TEST_SUITE_BEGIN("hopper");

TEST_CASE_FIXTURE(Common, "head sizes") {
  check({dense_prompt,
         {"", prompt + "head_dim=64"},
         {"", prompt + "head_dim=96"},
         {"", prompt + "head_dim=192,value_dim=128"},
         {"", prompt + "head_dim=256"},
         {"", prompt + "head_dim=8"},
         {"", prompt + "head_dim=72,value_dim=200"},
         {"pe_dim = 64", "q_len=150,kv_len=300,heads=2,head_dim=128"},
         {"pe_dim = 24", prompt + "head_dim=40"},
         {"value = k", prompt + "head_dim=128"},
         {"value = k\npe_dim = 32\nvalue_dim = 192", prompt + "head_dim=256"},
         {"", step + "head_dim=256"}});
}

TEST_CASE_FIXTURE(Common, "wide heads") {
  check({paged_latent,
         {latent, latent_step + "heads=16", "turns=0", true},
         {latent, latent_step + "heads=16"},
         {latent + "dtype = bf16", latent_step + "heads=128"},
         {latent + "q_layout = ragged\nkv_layout = ragged", "q_len=40,kv_len=200,heads=4,kv_heads=1,head_dim=512"},
         {"value = k\nvalue_dim = 512", "q_len=1,kv_len=300,heads=16,kv_heads=1,head_dim=576"},
         {"value = k\nkv_layout = ring", latent_step + "heads=8"},
         {"", "q_len=70,kv_len=200,heads=2,kv_heads=1,head_dim=512"},
         {paged, latent_step + "heads=7,page_size=1"},
         {"", "q_len=70,kv_len=200,heads=1,head_dim=64,value_dim=264"}});
}

TEST_CASE_FIXTURE(Common, "layouts") {
  check({paged_prompt,
         paged_step,
         {"q_layout = ragged\nkv_layout = ragged", prompt + "head_dim=128"},
         {"q_layout = ragged\nkv_layout = ragged\naxes = bhsd", step + "head_dim=64"},
         {"axes = bhsd", "q_len=150,kv_len=300,heads=4,kv_heads=2,head_dim=128"},
         {"kv_layout = ring", prompt + "head_dim=128"},
         {paged, prompt + "head_dim=128,page_size=1"},
         {paged, prompt + "head_dim=96,page_size=48"},
         {paged + "axes = bhsd", step + "head_dim=128,page_size=48"},
         {paged, prompt + "head_dim=128,page_size=256"},
         {paged + "value = k", step + "head_dim=64,page_size=256"}});
}

TEST_CASE_FIXTURE(Common, "odd GQA groups") {
  const std::string shape = "q_len=45,kv_len=300,head_dim=64,";
  check({{"kv_layout = ragged", shape + "heads=7,kv_heads=1", "q_in_registers=1,q_stages=1", true},
         {"", shape + "heads=6,kv_heads=2"},
         {"", shape + "heads=48,kv_heads=1,batch=2"},
         {"", "q_len=3,kv_len=300,head_dim=64,heads=71,kv_heads=1"},
         {"", "q_len=1,kv_len=300,head_dim=64,heads=200,kv_heads=1"}});
}

TEST_CASE_FIXTURE(Common, "masks and scores") {
  const std::string shape = prompt + "head_dim=64";
  check({{"mask = k <= q and (k < 4 or q - k < 100)\nscore = 30 * tanh(s / 30)", shape},
         {"mask = k < q - 350 and b % 2 == 0\nsink = h\nout_scale = 1 + d / 9", shape},
         {"mask = k // 128 % 2 == h and q_idx > 70", shape},
         {"dtype = bf16\nout_dtype = f32\nnormalize = none\nscore = sigmoid(s) / kv_len", shape},
         {"score = s + k / 4", shape},
         {latent + "mask = k < q - 130 and b % 2 == 0\nsink = 1", latent_step + "heads=16"}});
}

TEST_CASE_FIXTURE(Common, "query norm and RoPE") {
  check({{"q_norm = 1 + d / 64\nrope = half", prompt + "head_dim=128"},
         {"rope = interleaved", "q_len=45,kv_len=300,head_dim=64,heads=7,kv_heads=1"},
         {"value = k\nq_norm = 1", latent_step + "heads=16"}});
}

TEST_CASE_FIXTURE(Common, "quantised caches") {
  const std::string f16 = "dtype = f16\n";
  check({{f16 + paged + "k_dtype = q8_0\nv_dtype = q4_0", prompt + "head_dim=64,page_size=16"},
         {f16 + "kv_dtype = e4m3\nk_scale = 0.5\nv_scale = 1 + d / 64", step + "head_dim=128"},
         {f16 + "kv_dtype = e4m3\ncompute = e4m3", "q_len=45,kv_len=300,head_dim=128,heads=7,kv_heads=1"},
         {f16 + latent + "kv_dtype = e4m3", latent_step + "heads=16"}});
}

TEST_CASE_FIXTURE(Common, "products in e4m3") {
  const std::string fp8 = "dtype = bf16\nkv_dtype = e4m3\ncompute = e4m3\n";
  check({{fp8 + "k_scale = -0.5 - kv_h\nv_scale = 3", prompt + "head_dim=128", "", true},
         {fp8 + paged + "score = 5 * tanh(s / 5)\nsink = 1", prompt + "head_dim=64,value_dim=48,page_size=8",
          "tile_k=192"},
         {fp8 + "kv_layout = ring\nk_scale = 1 + slot % 3", prompt + "head_dim=96", "overlap=0,q_in_registers=1"},
         {fp8 + "v_scale = 1 + slot % 3", prompt + "head_dim=256"}});
}

TEST_CASE("a long sum of e4m3 products keeps its last keys") {
  const Workload workload = make("dtype = f16\nkv_dtype = e4m3\ncompute = e4m3\nscale = 0",
                                 "q_len=16,kv_len=24000,heads=1,head_dim=32,value_dim=16", Lengths::equal);
  fill(workload.inputs.at("v"), [](std::int64_t) { return 1; });
  check(workload, "split=0");
}

TEST_CASE_FIXTURE(Common, "queries of another type than the cache") {
  const std::string f32 = "dtype = f32\n";
  check({{f32 + "kv_dtype = f16", prompt + "head_dim=128", "", true},
         {f32 + paged + "kv_dtype = q8_0\nq_norm = 1 + d / 64\nrope = half", step + "head_dim=64,page_size=16"},
         {f32 + "kv_dtype = bf16\nq_layout = ragged", "q_len=45,kv_len=300,head_dim=72,heads=7,kv_heads=1",
          "q_in_registers=1"},
         {f32 + "kv_dtype = e4m3\ncompute = e4m3", prompt + "head_dim=128"},
         {f32 + "v_dtype = f16\npe_dim = 24", prompt + "head_dim=40"},
         {"dtype = f16\nk_dtype = bf16", prompt + "head_dim=256"},
         {f32 + latent + "kv_dtype = f16", latent_step + "heads=16"},
         {f32 + "kv_dtype = f16\nvalue = k\nvalue_dim = 512", "q_len=1,kv_len=300,heads=16,kv_heads=1,head_dim=576"}});
}

TEST_CASE_FIXTURE(Common, "sparse attention") {
  check({{paged + latent + "sparse = true", latent_step + "heads=64,page_size=16"},
         {"sparse = true\nblock = 16", "q_len=3,kv_len=500,heads=64,kv_heads=1,head_dim=128"}});
}

TEST_CASE_FIXTURE(Common, "split-KV") {
  const std::string shape = "batch=1,q_len=1,kv_len=3000,heads=8,kv_heads=2,";
  check({{paged, shape + "head_dim=128,page_size=16", "", true},
         {paged, shape + "head_dim=128,page_size=16", "part_keys=100"},
         {"dtype = bf16", "batch=1,q_len=20,kv_len=2000,heads=2,kv_heads=1,head_dim=128"},
         {paged + latent, "batch=1,q_len=1,kv_len=800,heads=64,kv_heads=1,head_dim=512,page_size=16", "", true}});
}

TEST_CASE_FIXTURE(Common, "empty items, hostile lengths and unmapped pages") {
  for (const Case& each : {paged_prompt, paged_step, paged_latent}) {
    INFO(each.shape);
    const Workload workload = each.workload(Lengths::equal);
    const HostTensor& lengths = workload.inputs.at("kv_lens");
    const HostTensor& table = workload.inputs.at("page_table");
    const std::array hostile = {1e12, 0.0, -5.0, 129.0, 1.0};
    for (std::int64_t b = 0; b < lengths.elements(); ++b) lengths.set(b, hostile[static_cast<std::size_t>(b) % 5]);
    const std::array unmapped = {-1.0, static_cast<double>(table.elements()), 2e9, -2e9};
    for (std::int64_t entry = 0; entry < table.elements(); entry += 7)
      table.set(entry, unmapped[static_cast<std::size_t>(entry) % 4]);
    // Whole tiles of them, too.
    for (std::int64_t entry = 8; entry < 16; ++entry) table.set(entry, -1);
    if (workload.inputs.contains("q_offsets")) {
      const std::array offsets = {17, 160, 160};
      for (std::size_t i = 0; i < offsets.size(); ++i)
        workload.inputs.at("q_offsets").set(static_cast<std::int64_t>(i), offsets[i]);
    }
    check(workload);
  }
}

TEST_CASE_FIXTURE(Common, "negative and zero strides") {
  using enum Axis::Role;
  const Workload dense = dense_prompt.workload(Lengths::equal);
  for (const Restride& change : std::vector<Restride>{
           {"k", token, -1}, {"v", token, 0}, {"q", head, 0}, {"q", outer, -1}, {"k", outer, 0}, {"q", outer, 0}})
    check_restrided(dense, change);
  const Workload wide = paged_latent.workload(Lengths::equal);
  for (const Restride& change : std::vector<Restride>{{"q", token, 0}, {"k_pe", outer, 0}, {"k", outer, -1}})
    check_restrided(wide, change);
}

TEST_CASE_FIXTURE(Common, "a captured graph gives the new answer when the lengths change") {
  for (const Case& each : {paged_step, paged_latent}) {
    const Workload workload = each.workload(Lengths::equal);
    check_replays(workload, options_for(workload), {{200, 3, 0}, {1, 199}});
  }
}

TEST_CASE_FIXTURE(Common, "every knob's other values") {
  std::mt19937 random(1);
  for (const Case& each :
       {dense_prompt, paged_step, paged_latent, Case{"value = k\n" + paged, prompt + "head_dim=64"}}) {
    INFO(each.spec << "\n" << each.shape);
    const Workload workload = each.workload();
    std::vector<std::string> configs = other_configs(workload);
    REQUIRE(configs.size() > 8);
    std::ranges::shuffle(configs, random);
    if (rounds(0, 1) == 0) configs.resize(each.is_quick ? 1 : 0);
    for (const std::string& config : configs) check(workload, config);
  }
}

TEST_CASE_FIXTURE(Common, "the self-check passes, and leaves a capture intact") {
  std::vector<Case> cases = {{"", prompt + "head_dim=64"},
                             {"dtype = bf16", prompt + "head_dim=256"},
                             {latent + "dtype = bf16", latent_step + "heads=16"},
                             {"dtype = bf16\nkv_dtype = e4m3\ncompute = e4m3", prompt + "head_dim=128"},
                             {"dtype = bf16\nk_dtype = q8_0\nv_dtype = q4_0", prompt + "head_dim=128"}};
  cases.resize(static_cast<std::size_t>(rounds(1, static_cast<int>(cases.size()))));
  for (const Case& each : cases) {
    INFO(each.spec << "\n" << each.shape);
    const Target& target = backend().target();
    const Problem problem = make_problem(Spec::parse(each.spec), Shape::parse(each.shape), {}, target.row_alignment);
    const Request request{problem, target, problem.geometry.pe_dim > 0 ? Phase::decode : Phase::prefill};
    const std::vector<Candidate> ranked = list_candidates(request);
    REQUIRE(ranked.front().family->needs_self_check());
    const auto passes = [&] {
      SelfCheckMemory& memory = device().state()->self_checks;
      memory.faults.clear();
      remove_all(memory.folder);
      return first_sound(device(), request, ranked) == ranked.front();
    };
    CHECK(passes());
    const CapturedGraph graph([&](void*) { CHECK(passes()); });
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
