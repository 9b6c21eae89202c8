#include "generator/language/source.h"

#include <algorithm>
#include <cstdint>

#include <iconv.h>

#include "support/errors.h"

namespace attnjit {
namespace {

std::string utf16_to_utf8(const std::string& name, std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", bytes.starts_with('\xff') ? "UTF-16LE" : "UTF-16BE");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) fail("{}: this system cannot convert UTF-16", name);
  std::string text(2 * bytes.size(), '\0');
  char* input = bytes.data();
  char* output = text.data();
  std::size_t input_left = bytes.size();
  std::size_t output_left = text.size();
  iconv(converter, &input, &input_left, &output, &output_left);
  iconv_close(converter);
  if (input_left != 0)
    reject("{}:1:1: error: the file is not valid UTF-16 at byte {}", name, bytes.size() - input_left);
  text.resize(text.size() - output_left);
  return text;
}

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

}  // namespace

Source::Source(std::string source_name, std::string_view bytes) : name(std::move(source_name)) {
  if (bytes.size() > max_source_bytes) reject("{}:1:1: error: a spec may hold at most 1 MiB of text", name);
  text = bytes;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = utf16_to_utf8(name, text);
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
}

std::string diagnostic(Location where, std::string_view message) {
  const std::string_view text = where.source->text;
  std::size_t line = 1;
  std::size_t start = 0;
  for (std::size_t i = 0; i < where.offset; ++i) {
    if (text[i] == '\n' || (text[i] == '\r' && text.substr(i, 2) != "\r\n")) {
      ++line;
      start = i + 1;
    }
  }
  const auto characters_from = [&](std::size_t from) {
    return static_cast<std::size_t>(std::ranges::count_if(text.substr(from, where.offset - from), starts_character));
  };

  constexpr std::size_t context = 100;  // A generated spec may be a single line of a megabyte.
  std::size_t first = std::max(start + context, where.offset) - context;
  std::size_t last = std::min({text.find_first_of("\r\n", where.offset), text.size(), where.offset + context});
  while (first < where.offset && !starts_character(text[first])) ++first;
  while (last > where.offset && last < text.size() && !starts_character(text[last])) --last;
  std::string shown(text.substr(first, last - first));
  std::ranges::replace_if(shown, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return fmt::format("{}:{}:{}: error: {}\n{}\n{}^", where.source->name, line, characters_from(start) + 1, message,
                     shown, std::string(characters_from(first), ' '));
}

void reject_at(Location where, std::string_view message) {
  throw Error(ErrorKind::invalid_input, diagnostic(where, message));
}

}  // namespace attnjit
