#pragma once

#include <nlohmann/json.hpp>

#include <print>

namespace verbena::cli {

using Json = nlohmann::ordered_json;

/// In ASCII alone, so that no name or peer's text can act on a terminal.
inline void print_json(const Json& value) {
  std::println("{}", value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

}  // namespace verbena::cli
