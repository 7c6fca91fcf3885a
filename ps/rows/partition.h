#pragma once

#include <deque>
#include <map>

#include "easgd/protocol/row_messages.h"
#include "ps/rows/record_store.h"

namespace easgd::ps {

/// One server's share of all server tables, or a copy of that.
class Partition {
 public:
  /// The setup must outlive it.
  explicit Partition(const tables::Setup& setup);

  const tables::ServerTable& table(std::size_t index) const { return setup_->tables[index]; }
  std::uint32_t sections() const { return static_cast<std::uint32_t>(stores_.size()); }
  RecordStore& store(std::uint32_t section) { return stores_[section]; }
  const RecordStore& store(std::uint32_t section) const { return stores_[section]; }
  /// Adds its rows, candidates and bytes.
  void count_into(protocol::RowLoad& load) const;

  /// The run's, by which rows are dated. It never goes back.
  std::uint64_t step() const { return step_; }
  void advance(std::uint64_t step) { step_ = std::max(step_, std::min(step, tables::kMaxStep)); }
  /// Whether the number is that of a record which has not expired.
  bool is_live(std::uint32_t section, RecordStore::Number number) const {
    return number != RecordStore::kAbsent &&
           !table(tables::table_of(section)).has_expired(store(section).at(number), step_);
  }
  /// Frees some of the records that have expired. Call it many times a second.
  void sweep();

  /// Takes the records of a message, in place of any with their ids. False if they are malformed.
  bool put(std::span<const protocol::RowPiece> pieces, const protocol::Payload& payload);
  /// Takes a reply's records, and the step and the pushes that they stand for.
  bool put(const protocol::RowReply& reply);
  /// Fills in the next records of a scan. The section must be one of these.
  void scan(std::uint64_t client, const protocol::RowScan& scan, protocol::RowReply& reply);
  /// Fills in what `put` takes beside records.
  void describe(protocol::RowReply& reply) const;

  std::map<std::uint64_t, protocol::Pusher> pushers;  ///< By rank.

 private:
  /// The sorted segment that a scan is in the middle of.
  struct Listing {
    std::uint64_t client = 0;
    std::uint32_t section = 0;
    std::uint64_t place = 0;
    std::vector<std::pair<std::uint64_t, RecordStore::Number>> records;
  };

  const tables::Setup* setup_;
  std::deque<RecordStore> stores_;
  std::vector<RecordStore::Number> swept_;  ///< By section: how far.
  std::uint64_t step_ = 0;
  std::uint64_t swept_step_ = 0;
  Listing listing_;
  std::vector<std::uint64_t> ids_;
  std::vector<RecordStore::Number> found_;
};

}  // namespace easgd::ps
