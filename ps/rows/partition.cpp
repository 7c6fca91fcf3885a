#include "ps/rows/partition.h"

#include <algorithm>
#include <cstring>

namespace easgd::ps {

using protocol::RowPiece;
using tables::Record;

Partition::Partition(const tables::Setup& setup) : setup_(&setup), swept_(2 * setup.tables.size()) {
  for (const tables::ServerTable& each : setup.tables) {
    stores_.emplace_back(sizeof(Record), setup.servers.size());
    stores_.emplace_back(each.record_bytes(), setup.servers.size());
  }
}

void Partition::count_into(protocol::RowLoad& load) const {
  for (std::uint32_t section = 0; section < sections(); ++section) {
    (tables::holds_rows(section) ? load.rows : load.candidates) += store(section).size();
    load.bytes += store(section).memory_bytes();
  }
}

void Partition::sweep() {
  constexpr RecordStore::Number kAtOnce = 1 << 15;
  if (std::exchange(swept_step_, step_) == step_) return;
  for (std::uint32_t section = 0; section < sections(); ++section) {
    if (table(tables::table_of(section)).expire_after_steps == 0) continue;
    RecordStore& own = store(section);
    RecordStore::Number& number = swept_[section];
    for (auto left = std::min(kAtOnce, own.end()); left > 0; --left, ++number) {
      if (number == own.end()) number = 0;
      if (own.at(number).count != 0 && !is_live(section, number)) own.erase(number);
    }
  }
}

bool Partition::put(std::span<const RowPiece> pieces, const protocol::Payload& payload) {
  std::string_view rest(reinterpret_cast<const char*>(payload.data), payload.size * sizeof(float));
  for (const RowPiece piece : pieces) {
    if (piece.kind != RowPiece::Kind::kRecords || piece.index >= sections()) return false;
    RecordStore& own = store(piece.index);
    const tables::Records records{rest.substr(0, piece.count * own.record_bytes()),
                                  own.record_bytes()};
    if (records.size() != piece.count) return false;
    rest.remove_prefix(records.bytes.size());
    ids_.resize(piece.count);
    found_.resize(piece.count);
    for (std::size_t i = 0; i < records.size(); ++i) ids_[i] = records[i].id;
    own.find(ids_.data(), found_, own.record_bytes());
    RecordStore& candidates = store(tables::candidates_of(tables::table_of(piece.index)));
    for (std::size_t i = 0; i < records.size(); ++i) {
      if (records[i].count == 0) return false;
      Record& record =
          own.at(found_[i] != RecordStore::kAbsent ? found_[i] : own.find_or_add(ids_[i]));
      std::memcpy(&record, &records[i], own.record_bytes());
      record.is_changed = 0;
      if (&own == &candidates || candidates.size() == 0) continue;
      if (const auto admitted = candidates.find(ids_[i]); admitted != RecordStore::kAbsent)
        candidates.erase(admitted);
    }
  }
  return rest.empty();
}

bool Partition::put(const protocol::RowReply& reply) {
  advance(reply.step);
  for (const protocol::Pusher& each : reply.pushers) pushers[each.rank] = each;
  return put(reply.pieces, reply.payload);
}

void Partition::describe(protocol::RowReply& reply) const {
  reply.step = step_;
  for (const auto& entry : pushers) reply.pushers.push_back(entry.second);
}

void Partition::scan(std::uint64_t client, const protocol::RowScan& scan,
                     protocol::RowReply& reply) {
  // So that workers' requests get their turns.
  constexpr std::size_t kMostLookedAt = 1 << 17;
  const RecordStore& own = store(scan.section);
  const std::size_t bytes =
      scan.only_weights && tables::holds_rows(scan.section)
          ? sizeof(Record) + table(tables::table_of(scan.section)).width * sizeof(float)
          : own.record_bytes();
  const std::size_t room = std::min(protocol::kUsualRowBytes / bytes + 1, own.size());
  reply.payload = protocol::Payload::allocate(room * bytes / sizeof(float));
  auto* out = reinterpret_cast<char*>(reply.payload.data);
  std::size_t count = 0;
  std::size_t looked_at = 0;
  std::uint64_t place = scan.place;
  bool is_listed = place != 0 && listing_.client == client && listing_.section == scan.section &&
                   listing_.place == place;
  listing_.client = 0;
  reply.is_last = own.size() == 0;
  while (!reply.is_last && count < room && looked_at < kMostLookedAt) {
    const std::size_t segment = RecordStore::segment_at(place);
    auto& listed = listing_.records;
    if (!std::exchange(is_listed, false)) looked_at += own.list(segment, scan.since_step, listed);
    auto next = std::ranges::lower_bound(listed, std::pair(place, RecordStore::Number{0}));
    for (; next != listed.end() && count < room; ++next) {
      constexpr std::ptrdiff_t kAhead = 8;
      if (listed.end() - next > kAhead) __builtin_prefetch(&own.at(next[kAhead].second));
      const Record& record = own.at(next->second);
      // It may have been freed since it was listed.
      if (record.count != 0 && own.place_of(record.id) == next->first &&
          is_live(scan.section, next->second))
        std::memcpy(out + count++ * bytes, &record, bytes);
    }
    if (next != listed.end()) {
      listing_.client = client;
      listing_.section = scan.section;
      place = listing_.place = next->first;
    } else {
      place = (segment + 1) << 56U;
      reply.is_last = segment + 1 == RecordStore::kSegments;
    }
  }
  reply.place = place;
  reply.payload.size = count * bytes / sizeof(float);
  reply.pieces = {{RowPiece::Kind::kRecords, scan.section, static_cast<std::uint32_t>(count)}};
  describe(reply);
}

}  // namespace easgd::ps
