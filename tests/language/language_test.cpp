#include <doctest/doctest.h>

#include "generator/problem/identity.h"
#include "support/errors.h"
#include "tests/support/helpers.h"

namespace attnjit::test {
namespace {

std::string meaning(const std::string& text, const Overrides& overrides = {}) {
  const Problem problem = make_problem(Spec::parse(text, overrides), {});
  return meaning_of(problem) + dims_of(problem);
}

std::string repeat(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

void check_error(const std::string& text, const std::string& part) {
  check_rejects([&] { Spec::parse(text, {}, "a.attn"); }, part);
}

}  // namespace

TEST_SUITE_BEGIN("language");

TEST_CASE("expressions mean what they do in Python") {
  const std::vector<std::pair<std::string, double>> cases = {{"1 + 2 * 3", 7},
                                                             {"7 / 2", 3.5},
                                                             {"-7 // 2", -4},
                                                             {"7 // -2", -4},
                                                             {"-7 % 3", 2},
                                                             {"7 % -3", -2},
                                                             {"-7.5 // 2", -4},
                                                             {"-7.5 % 2", 0.5},
                                                             {"-2 ** 2", -4},
                                                             {"2 ** 3 ** 2", 512},
                                                             {"2 ** -1", 0.5},
                                                             {"3 ** 2 // 2", 4},
                                                             {"0 ** 0", 1},
                                                             {"1 < 2 < 3", 1},
                                                             {"3 > 2 > 2", 0},
                                                             {"6 & 3 == 2", 1},
                                                             {"1 | 2 ^ 3 & 5", 3},
                                                             {"1 << 33", 2},
                                                             {"-8 >> 1", -4},
                                                             {"~5", -6},
                                                             {"~true", 0},
                                                             {"not 1 == 2", 1},
                                                             {"true + true", 2},
                                                             {"true or false and false", 1},
                                                             {"1 if false else 2 if false else 3", 3},
                                                             {"min(3, 1, 2.5)", 1},
                                                             {"clamp(9, 0, 4)", 4},
                                                             {"int(-2.7)", -2},
                                                             {"int(-1e20) == -2147483648", 1},
                                                             {"int(inf) == 0x7fffffff", 1},
                                                             {"floor(-0.5)", -1},
                                                             {"rsqrt(4)", 0.5},
                                                             {"sigmoid(0)", 0.5},
                                                             {"where(1 < 2, 3, 4.5)", 3},
                                                             {"where(false, true, false) or false", 0},
                                                             {"relu(-3) + relu(7) // 2", 3},
                                                             {"softplus(100)", 100},
                                                             {"log1p(1e-20) == 1e-20", 1},
                                                             {"erf(-inf)", -1},
                                                             {"cos(pi)", -1},
                                                             {"sum(i * i for i in range(4))", 14},
                                                             {"sum(i / 2 for i in range(5, 0, -2))", 4.5},
                                                             {"sum(sum(j < i for j in range(i)) for i in range(4))", 6},
                                                             {"any(i == 3 for i in range(3))", 0},
                                                             {"all(i > 0 for i in range(1, 3))", 1},
                                                             {"all(false for i in range(0))", 1},
                                                             {"0xFFFFFFFF", -1},
                                                             {"1_024", 1024},
                                                             {".5e1", 5},
                                                             {"16777217.0 == 16777216.0", 1}};
  for (const auto& [text, value] : cases) {
    CHECK_MESSAGE(Spec::parse("scale = " + text).definition()->formulas.scale.is(value), text);
  }
}

TEST_CASE("arguments hide other names, but not inside a let") {
  CHECK(meaning("fn f(q, min) = q - min\nmask = f(k, q) <= 0") == meaning("mask = k - q <= 0"));
  CHECK(meaning("let x = q\nfn f(q) = q <= x\nmask = f(k)") == meaning("mask = k <= q"));
}

TEST_CASE("a reduction is its terms written out") {
  CHECK(meaning("const n = 3\nfn near(x) = any(x == 2 ** i for i in range(n))\nmask = near(q - k)") ==
        meaning("mask = q - k == 1 or q - k == 2 or q - k == 4"));
  CHECK(meaning("mask = all(k != q - h for h in range(2)) and h > 0") ==
        meaning("mask = k != q and k != q - 1 and h > 0"));
  for (const auto& [text, error] : std::vector<std::pair<std::string, std::string>>{
           {"any(k == i for i in range(q_len))", "'range' takes constant ints"},
           {"any(k == i for i in range())", "takes 1 to 3 arguments"},
           {"any(k == i for i in range(0, 4, 0))", "cannot be 0"},
           {"any(k + i for i in range(4))", "each term of 'any' must be a bool"},
           {"any(k == i for i in (1, 2))", "expected 'range'"},
           {"any(k == 1, k == 2)", "write any(... for i in range(4))"},
           {"max(k for i in range(2)) > 0", "only the built-in 'any', 'all' and 'sum'"},
           {"any(k == i for i in range(2)) and i > 0", "unknown name 'i'"},
           {"any(false for i in range(2000000000))", "at most 100,000 distinct nodes"},
           {"where(k, true, false)", "the first argument of 'where' must be a bool"}})
    check_rejects([&] { Spec::parse("mask = " + text); }, error);
}

TEST_CASE("a spec may declare the names that are not reserved") {
  CHECK(meaning("const pi = 3\nconst range = 2\nlet in = 1\nlet for = 4\nfn relu(x) = x\nfn sum(a, b) = a + b\n"
                "let where = q\nmask = relu(k) <= sum(where, pi + range + in + for)") == meaning("mask = k <= q + 10"));
}

TEST_CASE("the way a file is typed changes nothing") {
  const std::string plain =
      "const w = 1024\ndtype = f16\nsparse = false\nmask = k <= q and not (q - k >= w or false)\n";
  std::string little_endian = "\xff\xfe";
  std::string big_endian = "\xfe\xff";
  for (const char c : plain) {
    little_endian += {c, '\0'};
    big_endian += {'\0', c};
  }
  for (const std::string& text :
       {little_endian, big_endian, "\xef\xbb\xbf" + plain,
        std::string("\r\n  const\tw = 1_024;\r\n# caf\xc3\xa9\r\ndtype\xc2\xa0= HALF ;\r\nsparse = FALSE\r\nmask = k "
                    "<= q && !(q - k >= w # why\r\n || False)"),
        std::string("const width = 0x400\rmask = k <= q and not q - k >= width\rdtype = float16")}) {
    CHECK(meaning(text) == meaning(plain));
  }
  CHECK(meaning("mask = k < q") != meaning("mask = k <= q"));
}

TEST_CASE("overrides replace consts and settings") {
  const std::string text = "const cap = 50.0\nconst twice = 2 * cap\nscore = s * (twice / 7 // 1)";
  CHECK(meaning(text, {{"cap", "7"}, {"kv_layout", "Paged"}}) == meaning("kv_layout = paged\nscore = s * 2"));
  CHECK(meaning("mask = false", {{"mask", "k <= q"}}) == meaning("mask = k <= q"));
  check_rejects([&] { Spec::parse(text, {{"cpa", "1"}}); }, "did you mean 'cap'?");
  check_rejects([&] { Spec::parse(text, {{"cap", "1 +"}}); }, "-D cap:1:4: error");
  check_rejects([] { Spec::parse("param p: int", {{"p", "1"}}); }, "given at launch");
}

TEST_CASE("dims may be stated through each other") {
  const Problem problem =
      make_problem(Spec::parse("rope_dim = head_dim // 2\nhead_dim = 96\nkv_heads = heads // 4\nheads = 12"), {});
  CHECK(problem.geometry.rope_dim == 48);
  CHECK(problem.geometry.kv_heads == 3);
  check_rejects([] { make_problem(Spec::parse("head_dim = value_dim"), {}); }, "depends on itself");
}

TEST_CASE("a diagnostic has a place, the line, a caret and a suggestion") {
  check_error(
      "const window = 4\n\tmask = q - k < windwo\n",
      "a.attn:2:17: error: unknown name 'windwo'; did you mean 'window'?\n mask = q - k < windwo\n                ^");
}

TEST_CASE("a constant negative index is warned of") {
  std::vector<std::string> warnings;
  set_warning_handler([&](const std::string& message) { warnings.push_back(message); });
  Spec::parse("tensor table: float[_]\nconst last = -1\nscore = table[0] + table[k - 1] + table[last]", {}, "a.attn");
  set_warning_handler({});
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].starts_with("a.attn: the index -1 of 'table' reads element 0"));
}

TEST_CASE("each mistake is named") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"maks = true", "did you mean 'mask'?"},
      {"kv_layout = pagd", "did you mean 'paged'?"},
      {"cosnt a = 1", "did you mean 'const'?"},
      {"score = tahn(s)", "did you mean 'tanh'?"},
      {"tensor t: int[batc]", "did you mean 'batch'?"},
      {"mask = k = q", "did you mean '=='?"},
      {"mask = true\nmask = true", "2:1: error: 'mask' is set twice"},
      {"tensor m: float[kv_len]\nmask = m[k]", "score = s +"},
      {"mask = k and true", "!= 0"},
      {"mask = (k < q", "never closed"},
      {"mask = k <", "expected a value"},
      {"scale = k", "cannot depend on 'k'"},
      {"let x = s\nmask = x > 0", "cannot depend on 's', as 'x' does"},
      {"fn f(a) = a + h\nq_start = f(1)", "cannot depend on 'h'"},
      {"kind = indexer\ntop_k = 1\nmask = h > 0", "cannot depend on 'h'"},
      {"const a = heads", "a const cannot"},
      {"kind = indexer", "needs 'top_k'"},
      {"param p: int\nblock = p", "cannot depend on a param"},
      {"fn f(a) = f(a)", "recursion"},
      {"fn f(a) = later\nconst later = 1", "unknown name"},
      {"const q = 1", "built-in"},
      {"let scale = 1", "a setting"},
      {"tensor out: int[1]", "a tensor of kind"},
      {"let a = 1\nlet a = 2", "already declared"},
      {"mask = k // 0 > 1", "division by zero"},
      {"q_start = 1.5", "must be an int"},
      {"tensor t: int[1]\nscale = t[0, 0]", "takes 1 index"},
      {"tensor t: int[1]\nscale = t[0.5]", "must be an int"},
      {"scale = min(1)", "two or more"},
      {"scale = 2.0 ^ 3", "write '**'"},
      {"scale = 2147483648", "too large"},
      {"scale = 1e39", "too large"},
      {"scale = 1.2.3", "not a number"},
      {"head_dim = 1025", "from 1 to 1024"},
      {"rope = half\npe_dim = 64", "cannot be combined"},
      {"normalize = none\nsink = 0", "needs normalize = softmax"},
      {"top_k = 4", "no meaning"},
      {"mask = k \xe2\x89\xa4 q", "1:10: error: unexpected character"}};
  for (const auto& [text, part] : cases) check_error(text, part);
  CHECK_NOTHROW(Spec::parse("tensor bias: float[1]\nconst half = 2\nrope = half"));
}

TEST_CASE("each limit has its own message") {
  check_error("#" + std::string(1 << 20, 'x'), "1 MiB");
  CHECK_NOTHROW(Spec::parse("scale = " + repeat("(", 200) + "1" + repeat(")", 200)));
  check_error("scale = " + repeat("(", 201) + "1" + repeat(")", 201), "200 levels");
  check_error("scale = " + repeat("-", 100'000) + "1", "200 levels");
  check_error("scale = 2" + repeat("**2", 100'000), "200 levels");
  check_error("score = s" + repeat("+s", 150'000), "100,000");

  std::string doubling = "fn f0(x) = x * x + 1\n";
  std::string sharing = doubling;
  std::string deep = doubling;
  for (int i = 1; i <= 40; ++i) doubling += fmt::format("fn f{}(x) = f{}(f{}(x))\n", i, i - 1, i - 1);
  for (int i = 1; i <= 40; ++i) sharing += fmt::format("fn f{}(x) = f{}(x) + f{}(x)\n", i, i - 1, i - 1);
  for (int i = 1; i <= 5000; ++i) deep += fmt::format("fn f{}(x) = f{}(x)\n", i, i - 1);
  check_error(doubling + "score = f40(s)", "100,000");
  CHECK_NOTHROW(Spec::parse(sharing + "score = f40(s)"));
  check_error(deep + "score = f5000(s)", "200 levels");
}

TEST_CASE("a long chain needs no deep stack") { CHECK(meaning("score = s" + repeat("+s", 90'000)) != meaning("")); }

TEST_CASE("append computes only scales that have entries of their own") {
  const std::string head = "kind = append\nappend_scales = absmax\ntensor t: float[_, _]\n";
  const auto check = [&](const std::string& text, const std::string& part) { check_error(head + text, part); };
  check("kv_dtype = i8\nk_scale = t[0, kv_h]", "a.attn:2:17: error: absmax needs a k_scale or v_scale that reads");
  check("k_dtype = i8\nv_scale = t[slot, 0]", "needs a v_dtype of e4m3, e5m2 or i8");
  for (const char* scale : {"2 * t[slot, 0]", "t[slot // 2, 0]", "t[slot, d % 4]", "t[slot, d // kv_h]", "slot"})
    check(fmt::format("kv_dtype = i8\nk_scale = {}", scale), "needs a k_scale that only reads a float tensor");
  check("kv_dtype = i8\nk_scale = t[slot, 0]\nv_scale = t[slot, kv_h]", "separate entries");
  check_rejects([&] { meaning(head + "kv_dtype = i8\nk_scale = t[slot, d // -2]"); }, "makes no groups");
  CHECK(meaning(head + "k_scale = t[slot, 0]", {{"kind", "attention"}}) ==
        meaning("tensor t: float[_, _]\nk_scale = t[slot, 0]"));
}

TEST_CASE("a declaration hides a setting that is not reserved") {
  CHECK(meaning("const append_scales = 3\nmask = k < append_scales", {{"append_scales", "4"}}) ==
        meaning("mask = k < 4"));
  check_error("const append_scales = 3\nappend_scales = given", "is already a setting");
}

TEST_SUITE_END();

}  // namespace attnjit::test
