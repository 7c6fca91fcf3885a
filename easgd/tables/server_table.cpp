#include "easgd/tables/server_table.h"

#include <nlohmann/json.hpp>

#include "easgd/error.h"
#include "easgd/protocol/row_messages.h"

namespace easgd {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Slot, name, initial_value)

namespace tables {

static_assert(sizeof(Record) == 16);

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ServerTable, name, width, init_stddev, min_count,
                                   expire_after_steps, optimizer, slots, can_be_revised, l2, decay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setup, tables, seed, weight_limit, outlier_ratio, row_damping,
                                   servers)

ServerTable ServerTable::read(const std::string& name, std::uint32_t width, Options& options) {
  const auto steps = [&](const char* key) -> std::uint64_t {
    return options.has(key) ? options.integer(key, {1, kMaxStep}) : 0;
  };
  return {name,
          width,
          options.number("init_stddev", {0, 1e3}, 0.05),
          static_cast<std::uint32_t>(options.integer("min_count", {1, kMaxCount}, 1)),
          steps("expire_after_steps"),
          steps("expected_ids")};
}

double ServerTable::server_bytes(double rows, double candidates) const {
  constexpr double kIndexBytes = 8;  // Five for each place, of which 44% to 88% are taken.
  return rows * (static_cast<double>(record_bytes()) + kIndexBytes) +
         candidates * (sizeof(Record) + kIndexBytes);
}

std::string Setup::json() const {
  return nlohmann::json(*this).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Setup Setup::parse(const std::string& json) {
  const auto shallow = [](int depth, nlohmann::json::parse_event_t /*event*/,
                          const nlohmann::json& /*value*/) { return depth < 8; };
  Setup setup;
  try {
    nlohmann::json::parse(json, shallow).get_to(setup);
  } catch (const nlohmann::json::exception& failure) {
    throw InputError(std::string("the tables' description is damaged: ") + failure.what());
  }
  const auto is_sound = [](const ServerTable& table) {
    return table.width >= 1 && table.width <= kMaxWidth && table.slots.size() <= kMaxSlots &&
           table.min_count >= 1 && table.min_count <= kMaxCount &&
           table.expire_after_steps <= kMaxStep;
  };
  if (setup.servers.empty() || setup.tables.size() > protocol::kMaxServerTables ||
      !std::ranges::all_of(setup.tables, is_sound))
    throw InputError("the tables' description is beyond the limits");
  return setup;
}

}  // namespace tables
}  // namespace easgd
