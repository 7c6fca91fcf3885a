#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace easgd {

using Scalars = std::vector<std::pair<std::string, double>>;

/// Records of a TensorBoard event file, ready to append. The version record comes first.
std::string event_version_record(double wall_seconds);
std::string event_scalars_record(double wall_seconds, std::int64_t step, const Scalars& scalars);

}  // namespace easgd
