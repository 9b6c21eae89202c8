#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace attnjit::test {

/// Seeded random specs whose masks use every operator, and read sorted, unsorted and non-finite tensors.
class RandomMask {
 public:
  /// Approximate functions may round either way at a threshold, so a test that runs a kernel leaves them out.
  enum class Functions : std::uint8_t { all, exact };

  /// An indexer's mask cannot read `h`, and takes "kv_h" as its `head`.
  RandomMask(unsigned seed, Functions functions, std::string head = "h")
      : random_(seed), functions_(functions), head_(std::move(head)) {}

  std::string spec() { return "dtype = f32\n" + declarations() + "mask = " + condition(3); }

  /// All that an expression may read.
  static std::string declarations() {
    return "param p: int = 7\n"
           "tensor sorted: int[batch, kv_len] = k_idx // 11 - b\n"
           "tensor noise: int[kv_len]\n"
           "tensor grid: bool[heads, q_len, kv_len] = (q_idx // 9 + k_idx // 20 + h // 2) % 3 == 0\n"
           "tensor wave: float[kv_len] = -inf if k_idx < 9 else sqrt(50 - k_idx)\n";
  }

  std::string condition(int depth) {
    if (depth <= 0) return pick({"(k <= q)", "(k < 5)", "(q - k < 20)", "grid[" + head_ + ", q_idx, k_idx]"});
    return expand(pick({"I < I", "I <= I", "I == I", "I != I", "I > I", "F < F", "F >= F", "F == F", "F != F",
                        "B and B", "B or B", "B ^ B", "not B", "B if B else B", "grid[I, I, I]"}),
                  depth);
  }

 private:
  std::string pick(const std::vector<std::string>& choices) { return choices[random_() % choices.size()]; }

  /// Replaces each I, F and B of a form with a random int, float and bool.
  std::string expand(const std::string& form, int depth) {
    std::string text;
    for (const char c : form) {
      if (c == 'I') {
        text += integer(depth - 1);
      } else if (c == 'F') {
        text += real(depth - 1);
      } else {
        text += c == 'B' ? condition(depth - 1) : std::string(1, c);
      }
    }
    return "(" + text + ")";
  }

  std::string integer(int depth) {
    if (depth <= 0 || random_() % 4 == 0) {
      return pick(
          {"q", "q", "k",  "k",  "k",    "(q - k)",    head_,          "kv_h",         "b",       "p", "kv_len", "slot",
           "1", "3", "16", "40", "(-5)", "2147483600", "sorted[b, k]", "sorted[b, q]", "noise[k]"});
    }
    return expand(pick({"I + I",       "I - I",         "I * I",  "I // (I - b)", "I // 8",       "I // -3",
                        "I % (I - b)", "I % 16",        "I & I",  "I | I",        "I ^ I",        "~I",
                        "-I",          "I << I",        "I >> I", "I ** 2",       "abs(I)",       "min(I, I)",
                        "max(I, I)",   "I if B else I", "int(F)", "B + 0",        "sorted[b, I]", "noise[I]"}),
                  depth);
  }

  std::string real(int depth) {
    if (depth <= 0 || random_() % 4 == 0)
      return pick({"float(q)", "float(k)", "wave[k]", "wave[q]", "0.5", "(-2.25)", "0.0", "inf", "(q / 8)"});
    if (functions_ == Functions::all && random_() % 3 == 0) {
      return expand(pick({"exp(F)", "exp2(F)", "log(F)", "log2(F)", "tanh(F)", "sigmoid(F)", "sin(F)", "cos(F)",
                          "log1p(F)", "erf(F)", "softplus(F)", "relu(F)", "F ** F", "min(F, F)", "max(F, F)"}),
                    depth);
    }
    return expand(pick({"F + F", "F - F", "F * F", "F / F", "-F", "abs(F)", "sqrt(F)", "floor(F)", "ceil(F)",
                        "F if B else F", "float(I)", "min(F, 3.5)"}),
                  depth);
  }

  std::mt19937 random_;
  Functions functions_;
  std::string head_;
};

}  // namespace attnjit::test
