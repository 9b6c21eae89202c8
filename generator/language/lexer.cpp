#include "generator/language/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <locale>
#include <sstream>

#include "support/errors.h"

namespace attnjit {
namespace {

using Kind = Token::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// The byte length of the blank that `text` starts with, or zero.
std::size_t blank_length(std::string_view text) {
  // The last three are no-break spaces: plain, figure and narrow.
  for (const std::string_view blank : {" ", "\t", "\f", "\xc2\xa0", "\xe2\x80\x87", "\xe2\x80\xaf"}) {
    if (text.starts_with(blank)) return blank.size();
  }
  return 0;
}

Token number(std::string_view rest, Location where) {
  const bool hex = rest.starts_with("0x") || rest.starts_with("0X");
  const auto is_exponent_sign = [&](std::size_t i) {
    return !hex && (rest[i] == '+' || rest[i] == '-') && (rest[i - 1] == 'e' || rest[i - 1] == 'E');
  };
  std::size_t length = 1;
  while (length < rest.size() && (is_word(rest[length]) || rest[length] == '.' || is_exponent_sign(length))) ++length;
  const std::string_view text = rest.substr(0, length);
  const auto malformed = [&] { reject_at(where, fmt::format("'{:.40}' is not a number", text)); };
  if (text.ends_with('_') || text.find("__") != std::string_view::npos) malformed();
  std::string digits(text.substr(hex ? 2 : 0));
  std::erase(digits, '_');

  if (!hex && digits.find_first_of(".eE") != std::string::npos) {
    std::istringstream stream(digits);
    stream.imbue(std::locale::classic());
    double value = 0;
    stream >> value;
    if (std::isinf(static_cast<float>(value)))
      reject_at(where, "this number is too large for a 32-bit float; write 'inf'");
    if (stream.fail() || !stream.eof()) malformed();
    return {Kind::real, text, where, value};
  }
  std::uint32_t value = 0;
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), value, hex ? 16 : 10);
  if (end != digits.data() + digits.size() || digits.empty()) malformed();
  if (status != std::errc()) reject_at(where, "this number is too large for a 32-bit int");
  // A hexadecimal literal is a bit pattern, so 0xFFFFFFFF is -1.
  return {Kind::integer, text, where, hex ? static_cast<std::int32_t>(value) : static_cast<double>(value)};
}

Token word(std::string_view rest, Location where) {
  static constexpr std::array keywords = {"and", "or", "not", "if", "else"};
  const std::string_view text(rest.begin(), std::ranges::find_if_not(rest, is_word));
  return {std::ranges::find(keywords, text) != keywords.end() ? Kind::symbol : Kind::name, text, where};
}

Token symbol(std::string_view rest, Location where) {
  for (const std::string_view pair : {"**", "//", "==", "!=", "<=", ">=", "<<", ">>", "&&", "||"}) {
    if (rest.starts_with(pair)) return {Kind::symbol, pair, where};
  }
  if (std::string_view("+-*/%<>=&|^~!()[],:;").find(rest[0]) != std::string_view::npos) {
    return {Kind::symbol, rest.substr(0, 1), where};
  }
  if (rest[0] == '\0')
    reject_at(where, "unexpected NUL byte; save the spec as UTF-8, or as UTF-16 with a byte-order mark");
  if (rest[0] == '?') reject_at(where, "unexpected '?'; write 'a if condition else b'");
  if (rest[0] == '"' || rest[0] == '\'') reject_at(where, "unexpected quote; write words without quotes");
  if (rest[0] > ' ' && rest[0] < 0x7f) reject_at(where, fmt::format("unexpected character '{}'", rest[0]));
  reject_at(where, "unexpected character; outside comments, a spec is plain ASCII");
}

void track_brackets(const Token& token, std::vector<Token>& open) {
  if (token.is("(") || token.is("[")) open.push_back(token);
  if (!token.is(")") && !token.is("]")) return;
  if (open.empty()) reject_at(token.where, fmt::format("'{}' closes nothing", token.text));
  if (open.back().is("(") != token.is(")")) {
    reject_at(token.where, fmt::format("'{}' does not close '{}'", token.text, open.back().text));
  }
  open.pop_back();
}

}  // namespace

std::vector<Token> tokenize(const Source& source) {
  std::vector<Token> tokens;
  std::vector<Token> open;
  const std::string_view text = source.text;
  for (std::size_t offset = 0; offset < text.size();) {
    const std::string_view rest = text.substr(offset);
    const Location where{&source, offset};
    if (const std::size_t blank = blank_length(rest)) {
      offset += blank;
    } else if (rest[0] == '#') {
      offset += std::min(rest.find_first_of("\r\n"), rest.size());
    } else if (rest[0] == '\n' || rest[0] == '\r') {
      if (open.empty()) tokens.push_back({Kind::line_end, {}, where});
      ++offset;
    } else {
      const bool numeric = is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1]));
      const auto read = is_word(rest[0]) ? word : symbol;
      Token token = numeric ? number(rest, where) : read(rest, where);
      offset += token.text.size();
      if (token.is("&&")) token.text = "and";
      if (token.is("||")) token.text = "or";
      if (token.is("!")) token.text = "not";
      track_brackets(token, open);
      tokens.push_back(token);
    }
  }
  if (!open.empty()) reject_at(open.back().where, fmt::format("this '{}' is never closed", open.back().text));
  tokens.push_back({Kind::line_end, {}, {&source, text.size()}});
  tokens.push_back({Kind::file_end, {}, {&source, text.size()}});
  return tokens;
}

}  // namespace attnjit
