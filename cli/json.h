#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace attnjit::cli {

using Json = nlohmann::ordered_json;

/// On one line. Names and messages need not be UTF-8, as JSON's strings must.
inline void print_json(const Json& value) {
  fmt::print("{}\n", value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace attnjit::cli
