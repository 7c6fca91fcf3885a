#pragma once

// A server table has exact 64-bit ids, and its rows live only on the servers. Stored files depend
// on the order of ids and on the layout of a record, so both are fixed.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "easgd/optimizer.h"

namespace easgd::tables {

inline constexpr std::uint32_t kMaxWidth = 2048;
inline constexpr std::uint32_t kMaxSlots = 16;
inline constexpr std::uint64_t kMaxCount = (1U << 15U) - 1;
inline constexpr std::uint64_t kMaxStep = (std::uint64_t{1} << 48U) - 1;

/// What a server keeps for one id. A row's weights and then each of its slots follow it.
struct [[gnu::packed, gnu::may_alias]] Record {
  std::uint64_t id;
  std::uint64_t step : 48;   ///< Of its last push.
  std::uint64_t count : 15;  ///< A candidate's uses, or a row's recent pushes; 0 marks free memory.
  std::uint64_t is_changed : 1;

  float* values() { return reinterpret_cast<float*>(reinterpret_cast<char*>(this) + sizeof *this); }
  const float* values() const { return const_cast<Record*>(this)->values(); }
};

struct ServerTable {
  std::string name;
  std::uint32_t width = 0;
  double init_stddev = 0.05;
  std::uint32_t min_count = 1;
  std::uint64_t expire_after_steps = 0;  ///< 0 for never.
  std::uint64_t expected_ids = 0;        ///< For plans; 0 if unknown.
  // What moves its rows.
  std::string optimizer;  ///< A config section, as JSON.
  std::vector<Slot> slots;
  bool can_be_revised = false;  ///< Its rule is Adagrad, or Ftrl with the usual power.
  float l2 = 0;
  double decay = 0;  ///< The share of a row that a push takes away, at the full rate.

  /// Reads `init_stddev`, `min_count`, `expire_after_steps` and `expected_ids`.
  static ServerTable read(const std::string& name, std::uint32_t width, Options& options);

  std::size_t record_bytes() const {
    return sizeof(Record) + sizeof(float) * width * (1 + slots.size());
  }
  bool has_expired(const Record& record, std::uint64_t step) const {
    return expire_after_steps != 0 && record.step + expire_after_steps < step;
  }
  /// What a server needs for so many rows and candidates, with its index of them.
  double server_bytes(double rows, double candidates) const;
};

/// All that a server must know of a job's tables.
struct Setup {
  std::vector<ServerTable> tables;
  std::uint64_t seed = 0;
  float weight_limit = 1e12F;
  float outlier_ratio = 0;
  float row_damping = 0;
  std::vector<std::string> servers;  ///< Their addresses.

  std::string json() const;
  /// Throws InputError.
  static Setup parse(const std::string& json);
};

// Each table has two sections of records: its candidates, which have no values, and its rows.
inline std::uint32_t candidates_of(std::size_t table) {
  return 2 * static_cast<std::uint32_t>(table);
}
inline std::uint32_t rows_of(std::size_t table) { return candidates_of(table) + 1; }
inline std::size_t table_of(std::uint32_t section) { return section / 2; }
inline bool holds_rows(std::uint32_t section) { return section % 2 == 1; }

/// Scans and files go by rising key. No two ids have the same.
inline std::uint64_t key_of(std::uint64_t id) {
  id = (id ^ (id >> 30U)) * 0xbf58476d1ce4e5b9U;
  id = (id ^ (id >> 27U)) * 0x94d049bb133111ebU;
  return id ^ (id >> 31U);
}

/// Each server has one range of keys, so their scans in turn give a whole table in order.
inline std::size_t server_of(std::uint64_t id, std::size_t servers) {
  return static_cast<std::size_t>(static_cast<__uint128_t>(key_of(id)) * servers >> 64U);
}

/// Records of one size, end to end.
struct Records {
  std::string_view bytes;
  std::size_t record_bytes = sizeof(Record);

  std::size_t size() const { return bytes.size() / record_bytes; }
  const Record& operator[](std::size_t index) const {
    return *reinterpret_cast<const Record*>(bytes.data() + index * record_bytes);
  }
};

using RecordVisitor = std::function<void(Records)>;
/// Visits one table's rows by rising key. Their records need hold only the weights.
using TableScan = std::function<void(std::size_t table, const RecordVisitor& visit)>;

}  // namespace easgd::tables
