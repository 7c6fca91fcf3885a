#pragma once

#include "data/data.h"
#include "easgd/metrics/summary.h"
#include "models/device_model.h"

namespace easgd {

/// Counts the ids that the first samples of a scan bring to each of a model's hashed tables, or
/// also to its server tables. Beyond 65,536 ids a table, it estimates from a sample of them, to
/// about 1%. Throws InputError.
std::vector<IdCount> count_ids(const DeviceModel& model, const std::vector<Variable>& variables,
                               const Scan& scan, std::uint64_t most_samples, bool only_hashed);

}  // namespace easgd
