#include "models/id_census.h"

#include <algorithm>
#include <unordered_map>

namespace easgd {
namespace {

/// The uses of every id whose key is under a bar, which falls as more come. Ids that share a key
/// are kept or dropped together.
class IdSample {
 public:
  /// With `buckets`, the key is that of the id's row.
  explicit IdSample(std::uint64_t buckets = 0) : buckets_(buckets) {}

  void add(std::uint64_t id) {
    constexpr std::size_t kMostIds = 1 << 16;
    if (!is_kept(id)) return;
    ++uses_[id];
    for (; uses_.size() > kMostIds;
         std::erase_if(uses_, [&](const auto& each) { return !is_kept(each.first); }))
      bar_ /= 2;
  }

  /// Of all ids, those with at least so many uses.
  double estimate(std::uint64_t least_uses) const {
    const auto count =
        std::ranges::count_if(uses_, [&](const auto& each) { return each.second >= least_uses; });
    return static_cast<double>(count) * 0x1p64 / static_cast<double>(bar_);
  }

  double share_colliding() const {
    std::unordered_map<std::uint64_t, std::size_t> ids_by_row;
    for (const auto& each : uses_) ++ids_by_row[each.first % buckets_];
    const auto alone =
        std::ranges::count_if(ids_by_row, [](const auto& each) { return each.second == 1; });
    // Where every row was too crowded to keep, none is left.
    if (uses_.empty()) return bar_ == kAll ? 0 : 1;
    return 1 - static_cast<double>(alone) / static_cast<double>(uses_.size());
  }

 private:
  static constexpr std::uint64_t kAll = ~std::uint64_t{0};

  bool is_kept(std::uint64_t id) const {
    return tables::key_of((buckets_ != 0 ? id % buckets_ : id) + 1) < bar_;
  }

  std::uint64_t buckets_;
  std::uint64_t bar_ = kAll;
  std::unordered_map<std::uint64_t, std::uint64_t> uses_;
};

}  // namespace

std::vector<IdCount> count_ids(const DeviceModel& model, const std::vector<Variable>& variables,
                               const Scan& scan, std::uint64_t most_samples, bool only_hashed) {
  struct Enough {};
  std::vector<Lookup> lookups = model.lookups();
  std::erase_if(lookups, [&](const Lookup& each) { return each.is_on_servers && only_hashed; });
  std::vector<IdSample> by_id(lookups.size());
  std::vector<IdSample> by_row;
  for (const Lookup& each : lookups) {
    if (!each.is_on_servers) by_row.emplace_back(variables[each.index].shape.front());
  }
  IdCount common{.is_of_all_samples = true};
  std::vector<std::uint64_t> ids;
  std::vector<std::uint32_t> marks;
  const auto count = [&](const Batch& batch) {
    if (common.samples >= most_samples) throw Enough();
    common.samples += batch.rows;
    for (std::size_t lookup = 0; lookup < lookups.size(); ++lookup) {
      ids.resize(batch.rows * lookups[lookup].ids_a_sample);
      marks.resize(ids.size());
      model.read_ids(lookup, batch.inputs, ids, marks);
      for (std::size_t use = 0; use < ids.size(); ++use) {
        if (marks[use] != 0) continue;
        by_id[lookup].add(ids[use]);
        if (lookup < by_row.size()) by_row[lookup].add(ids[use]);
      }
    }
  };
  try {
    scan(100, count);
  } catch (const Enough&) {
    common.is_of_all_samples = false;
  }
  std::vector<IdCount> counts(lookups.size(), common);
  for (std::size_t lookup = 0; lookup < lookups.size(); ++lookup) {
    IdCount& own = counts[lookup];
    own.admitted = own.ids = by_id[lookup].estimate(1);
    if (lookup < by_row.size()) {
      const std::string& name = variables[lookups[lookup].index].name;
      own.table = name.substr(0, name.rfind('.'));
      own.collisions = by_row[lookup].share_colliding();
    } else {
      const tables::ServerTable& table = model.server_tables()[lookups[lookup].index];
      own.table = table.name;
      own.admitted = by_id[lookup].estimate(table.min_count);
    }
  }
  return counts;
}

}  // namespace easgd
