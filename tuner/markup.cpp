#include "tuner/markup.h"

#include <map>

#include <nlohmann/json.hpp>

namespace attnjit {
namespace {

std::string as_utf8(std::string_view bytes) {
  using Json = nlohmann::json;
  return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
}

}  // namespace

std::string escape(std::string_view text) {
  static const std::map<char, std::string> entities = {{'&', "&amp;"},  {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"},
                                                       {'\'', "&#39;"}, {'\n', "\n"},  {'\t', "\t"},  {'\r', ""}};
  std::string escaped;
  for (const char each : as_utf8(text)) {
    if (entities.contains(each)) {
      escaped += entities.at(each);
    } else {
      escaped += static_cast<unsigned char>(each) < ' ' ? std::string("\uFFFD") : std::string(1, each);
    }
  }
  return escaped;
}

}  // namespace attnjit
