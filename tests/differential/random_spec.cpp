#include "tests/differential/random_spec.h"

#include <algorithm>

#include "generator/language/settings.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "tests/support/random_mask.h"

namespace attnjit::test {
namespace {

constexpr std::string_view plain_mask =
    "{k <= q|k <= q|0 <= q - k < {1|7|33|200}|abs(q - k) <= {2|64}|k <= q and (k < 4 or q - k < {9|100})|"
    "k <= q or k < {3|50}|k <= q and k // {5|64} == q // 64|k < q - {1|40}|k > q|(k + kv_h) % {3|100} > 1|"
    "k <= q and sorted[b, q] == sorted[b, k]|k % 500 < 70|false|"
    "(q - k) % {2|7} == 0 and k <= q|abs(q // 12 - k // 12) < 3 and abs(q % 12 - k % 12) < 3|"
    "q_idx % 6 == k_idx % 6 and abs(q_idx // 6 % 4 - k_idx % 24 // 6) < 2}";

class SpecWriter {
 public:
  SpecWriter(const Dice& dice, Pass pass)
      : dice_(dice),
        kind_(pass != Pass::forward ? std::string(name_of(pass))
                                    : expand("{attention|attention|attention|{attention|indexer}|{indexer|append}|"
                                             "{append|attention|compressor|merge}}")),
        masks_(static_cast<unsigned>(dice_.bits()), RandomMask::Functions::exact, kind_ == "indexer" ? "kv_h" : "h"),
        is_usual_(dice_.one_in(2)) {}

  RandomSpec write() {
    line("kind = " + kind_);
    line(is_usual_ ? "dtype = {f16|bf16}" : "dtype = {f32|f32|f16|bf16}");
    if (kind_ != "indexer") sometimes(5, "out_dtype = {f32|f16|bf16}");
    choose_dims();
    if (kind_ == "compressor") {
      line("block = {1|2|3|4|7|16|33|128}\noverlap = {false|true}");
    } else if (kind_ == "backward") {
      write_backward();
    } else if (kind_ != "merge") {
      const bool computes_scales = kind_ == "append" && dice_.one_in(2);
      write_cache(computes_scales);
      if (computes_scales && has("_scales[")) line("append_scales = absmax");
      write_rotation();
      if (kind_ != "append") write_scoring();
      if (kind_ == "attention" || kind_ == "weights") write_attention();
      if (kind_ == "indexer") write_indexer();
    }
    return {declarations() + text_, dims_, is_usual_};
  }

 private:
  /// Takes one alternative of each {a|b|c}, and puts a random condition for each @.
  std::string expand(std::string_view form) {
    std::string text;
    for (std::size_t at = 0; at < form.size(); ++at) {
      if (form[at] != '{') {
        text += form[at] == '@' ? masks_.condition(static_cast<int>(dice_.between(1, 3))) : std::string(1, form[at]);
        continue;
      }
      std::vector<std::string> alternatives(1);
      for (int depth = 0; form[++at] != '}' || depth > 0;) {
        depth += static_cast<int>(form[at] == '{') - static_cast<int>(form[at] == '}');
        if (form[at] == '|' && depth == 0) {
          alternatives.emplace_back();
        } else {
          alternatives.back() += form[at];
        }
      }
      text += expand(dice_.pick(alternatives));
    }
    return text;
  }

  void line(std::string_view form) { text_ += expand(form) + "\n"; }

  bool sometimes(int one_in, std::string_view form) {
    const bool now = dice_.one_in(one_in);
    if (now) line(form);
    return now;
  }

  void set(std::string_view name, std::int64_t value) { line(fmt::format("{} = {}", name, value)); }
  bool has(std::string_view part) const { return text_.find(part) != std::string::npos; }

  std::int64_t head_size() {
    if (is_usual_) return dice_.pick({32, 64, 64, 64, 80, 96, 128, 128, 128, 192, 256, 512});
    const std::int64_t step = dice_.pick({1, 1, 2, 8, 16, 32});
    return step * dice_.size((dice_.one_in(8) ? 1024 : 160) / step);
  }

  void choose_dims() {
    dims_["head_dim"] = head_size();
    dims_["value_dim"] = dice_.one_in(3) ? head_size() : dims_["head_dim"];
    dims_["kv_heads"] = dice_.size(5);
    dims_["heads"] = dims_["kv_heads"] * dice_.size(dice_.one_in(6) ? 140 / dims_["kv_heads"] : 9);
    dims_["page_size"] = dice_.one_in(2) ? std::int64_t{1} << dice_.between(0, 8) : dice_.size(100);
  }

  std::string cache_format(const char* dim) {
    if (!dice_.one_in(kind_ == "append" ? 1 : is_usual_ ? 4 : 2)) return "dtype";
    return expand(dims_[dim] % quant_block == 0 ? "{f32|f16|bf16|e4m3|e4m3|e5m2|i8|q8_0|q8_0|q4_0|q4_0}"
                                                : "{f32|f16|bf16|e4m3|e5m2|i8}");
  }

  void write_cache(bool computes) {
    line("kv_layout = {dense|ragged|paged|paged|ring}\nq_layout = {dense|ragged}");
    sometimes(3, "axes = bhsd");
    const std::string k_format = cache_format("head_dim");
    line("k_dtype = " + k_format);
    if (k_format == "e4m3") sometimes(3, "compute = e4m3");
    write_scale('k', k_format, computes);
    if (kind_ == "indexer") return;
    if (sometimes(5, "value = k")) {
      set("value_dim", dims_["value_dim"] = std::min(dims_["value_dim"], dims_["head_dim"]));
      return;
    }
    const bool alike = dims_["value_dim"] % quant_block == 0 && !dice_.one_in(3);
    const std::string v_format = alike ? k_format : cache_format("value_dim");
    line("v_dtype = " + v_format);
    write_scale('v', v_format, computes);
  }

  void write_scale(char cache, const std::string& format, bool computes) {
    const bool is_byte = format == "e4m3" || format == "e5m2" || format == "i8";
    if (!dice_.one_in(is_byte ? (computes ? 1 : 2) : 8)) return;
    const std::string name = fmt::format("{}_scale = ", cache);
    if ((computes && !is_byte) || dice_.one_in(3)) {
      line(name + "{0.75|factor|0.5 + kv_h / 4|1.25 - d % 5 / 8}");
    } else if (!computes && dice_.one_in(4)) {
      line(name + "{0.5 + slot % 7 / 8|0.5 + (slot + d + kv_h) % 5 / 4}");
    } else {
      line(name + cache + "_scales[slot, {0|kv_h|kv_h}, {0|0|d // {16|32|48|128}}]");
    }
  }

  void write_rotation() {
    if (sometimes(6, std::string(kind_ == "append" ? "k" : "q") + "_norm = {1|factor|0.5 + d / head_dim}"))
      sometimes(3, "norm_eps = {0.1|factor}");
    if (dice_.one_in(6)) {
      set("pe_dim", is_usual_ ? dice_.pick({32, 64}) : dice_.size(80));
    } else if (dims_["head_dim"] > 1 && sometimes(kind_ == "append" ? 2 : 5, "rope = {half|interleaved}")) {
      set("rope_dim", 2 * (dice_.one_in(2) ? dims_["head_dim"] / 2 : dice_.between(1, dims_["head_dim"] / 2)));
      sometimes(3, "rope_freq = {1 / (1 + d * d)|500000 ** (-2 * d / rope_dim) / 8}");
      sometimes(3, "rope_pos = {q_idx|q / 4 + h|q_row}");
    }
  }

  void write_scoring() {
    sometimes(6, "k_start = {5|70 * b|-9|count}");
    sometimes(5, "q_start = {0|kv_len // 2|k_start + count|-3}");
    sometimes(6, "scale = {factor|1.5|-1|0|(1 + h % 3 + q_idx % 2) / 3} / sqrt(head_dim + pe_dim)");
    if (!sometimes(3, "mask = {@|@|k <= q and @}") && !dice_.one_in(5)) line("mask = " + std::string(plain_mask));
    // Weights keep away from zero: a lone score near it has lost its digits to the cancellation in Q·K.
    if (kind_ != "indexer" &&
        sometimes(10,
                  "normalize = none\nscore = {sigmoid(s)|-1 - max(s, 0)|(2 + tanh(s)) * w[b, q_idx, h]|exp(s / 4)}"))
      return;
    sometimes(
        2,
        "score = {s|s|{2|30} * tanh(s / {2|30})|s * factor|max(s, 0)|clamp(s, -1, 1)|sigmoid(s)|s * w[b, q_idx, h]}"
        "{|| + bias[h, q_idx, k_idx]| - exp2(-h - 3) * min(abs(q - k), 40)| + sin(slot % 100 + q_row % 50)|"
        " + @ / 2| + log(1 + k_idx % 4)| + additive[b, q_idx, k_idx]}{|||| if @ else -inf}");
  }

  void write_attention() {
    if (sometimes(5, "sparse = true")) line("block = {1|1|2|3|16|64|100}");
    if (!has("normalize") && !(dice_.one_in(6) && write_sparsemax()))
      sometimes(4, "sink = {0|factor|h % 4 - 2|w[b, q_idx, h]|-inf}");
    sometimes(5, "out_scale = {factor|1 + d % 3|w[b, q_idx, h]|1 + (q_row + d) % 4 / 2}");
    write_dropout(6);
  }

  void write_dropout(int one_in) {
    if (sometimes(one_in, "dropout = {0.1|0.5|0.9|factor / 2|(h + q_idx) % 3 / 4}"))
      sometimes(2, "dropout_seed = {count|-1|b * count + kv_len}");
  }

  /// Learned tensors are read in each way that decides how their gradients are summed.
  void write_backward() {
    line("kv_layout = {dense|ragged}\nq_layout = {dense|ragged}");
    sometimes(3, "axes = bhsd");
    if (!is_usual_) sometimes(4, "{k|v|kv}_dtype = {f32|f16|bf16}");
    if (sometimes(6, "value = k"))
      set("value_dim", dims_["value_dim"] = std::min(dims_["value_dim"], dims_["head_dim"]));
    if (dice_.one_in(6)) set("pe_dim", is_usual_ ? dice_.pick({32, 64}) : dice_.size(80));
    write_scoring();
    if (!has("\nscale = ")) sometimes(3, "scale = {w[b, q_idx, h]|exp(table[h, 0] / 4)} / sqrt(head_dim + pe_dim)");
    if (!has("\nscore = ")) {
      line(
          "score = s{| + table[h, k - q + 8]| + table[kv_h, abs(q - k) // 7] * tanh(s)| + by_key[b, k_idx]|"
          " + by_key[b, q] * by_key[b, k] / 2| + bias[h, q_idx, k_idx]| - table[0, 3] * min(abs(q - k), 9) / 9|"
          " + table[q % 3, k % 17]}");
    }
    if (!has("normalize")) sometimes(3, "sink = {0|table[h, 1]|w[b, q_idx, h]|-inf}");
    sometimes(3, "out_scale = {factor|1 + d % 3|w[b, q_idx, h]|gate[q_row, h, d]|sigmoid(gate[0, kv_h, d])}");
    write_dropout(4);
  }

  /// Its weights are the small gaps between the best scores, so a rounding of Q or K errs several times more than it
  /// does under softmax. Either there is none, or it is to f16 and the output is held to the precision of bf16.
  bool write_sparsemax() {
    const auto is = [&](std::string_view setting, std::string_view value) {
      return has(fmt::format("\n{} = {}\n", setting, value));
    };
    const bool alike = is("k_dtype", "dtype") && (is("v_dtype", "dtype") || is("value", "k"));
    const bool is_exact = alike && (is("dtype", "f32") || !(has("q_norm") || has("rope") || has("k_scale")));
    if (!is_exact && (has("bf16") || has("out_dtype") || has("compute"))) return false;
    line(is_exact ? "normalize = sparsemax" : "normalize = sparsemax\nout_dtype = bf16");
    return true;
  }

  void write_indexer() {
    set("top_k", dice_.size(dice_.one_in(4) ? 2048 : 70));
    sometimes(2, "block = {2|3|16|64|100}");
    sometimes(3, "keep = {k < 4|q - k < 7|k == 100|@}");
  }

  /// Only what the settings read, since large tensors take long to make up.
  std::string declarations() const {
    std::string text = "param factor: float = 0.8\nparam count: int = 11\n";
    for (const char* declaration :
         {"k_scales: float[_, kv_heads, 64]", "v_scales: float[_, kv_heads, 64]", "bias: float[heads, q_len, kv_len]",
          "table: float[heads, 17]", "by_key: float[batch, kv_len]", "gate: float[_, heads, 24]",
          "w: float[batch, q_len, heads] = 0.5 + (b + q_idx + h) % 5 / 4",
          "additive: float[batch, q_len, kv_len] = -inf if (k_idx // 40 + q_idx // 30 + b) % 3 == 0 else k_idx % 3"}) {
      const std::string_view name(declaration, std::string_view(declaration).find(':'));
      if (has(fmt::format(" {}[", name)) || has(fmt::format("({}[", name)))
        text += fmt::format("tensor {}\n", declaration);
    }
    const std::string names = RandomMask::declarations();
    for (std::size_t at = 0; at < names.size(); at = names.find('\n', at) + 1) {
      const std::string declaration = names.substr(at, names.find('\n', at) + 1 - at);
      const std::size_t name = declaration.find(' ') + 1;
      if (has(declaration.substr(name, declaration.find(':') - name))) text += declaration;
    }
    return text;
  }

  Dice dice_;
  std::string kind_;
  RandomMask masks_;
  bool is_usual_;
  KnownDims dims_;
  std::string text_;
};

}  // namespace

RandomSpec random_spec(Dice dice, Pass pass) { return SpecWriter(dice, pass).write(); }

Shape random_shape(const RandomSpec& spec, Dice dice) {
  const std::int64_t most_products = 1'000'000 * dice.pick({2, 5, 5, 10, 30, 200});
  // Faults gather at the edges of tiles.
  const auto length = [&](std::int64_t most) {
    const std::int64_t size = dice.one_in(2) ? dice.size(most) : dice.between(1, most / 4);
    return dice.one_in(3) ? round_up(size, 32) + dice.between(-1, 1) : size;
  };
  Shape shape{dice.size(6), dice.one_in(3) ? dice.size(4) : length(300), length(2500), spec.dims};
  const std::int64_t per_pair = spec.dims.at("heads") * (spec.dims.at("head_dim") + spec.dims.at("value_dim") + 64);
  while (shape.batch * std::max<std::int64_t>(shape.q_len, 4) * shape.kv_len * per_pair > most_products) {
    std::int64_t& size = *dice.pick({&shape.batch, &shape.q_len, &shape.kv_len, &shape.kv_len});
    size = ceil_div(size, 2);
  }
  return shape;
}

}  // namespace attnjit::test
