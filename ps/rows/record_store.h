#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "easgd/base/host_arena.h"
#include "easgd/tables/server_table.h"

namespace easgd::ps {

/// One server's records of one section, by id. Records never move. The index holds only their
/// numbers, and is cut by key into segments, so that it grows and is sorted in short pauses.
class RecordStore {
 public:
  using Number = std::uint32_t;
  static constexpr Number kAbsent = 0xffffffff;
  static constexpr std::size_t kSegments = 256;

  /// `servers` share the keys.
  RecordStore(std::size_t record_bytes, std::size_t servers);
  RecordStore(const RecordStore&) = delete;
  RecordStore& operator=(const RecordStore&) = delete;
  ~RecordStore();

  std::size_t size() const { return end_ - free_.size(); }
  std::size_t record_bytes() const { return record_bytes_; }
  std::size_t memory_bytes() const;
  /// One more than the highest number in use. Free records below it have a count of 0.
  Number end() const { return end_; }

  tables::Record& at(Number number) const {
    return *reinterpret_cast<tables::Record*>(chunks_[number >> chunk_bits_] +
                                              (number & ((1U << chunk_bits_) - 1)) * record_bytes_);
  }
  Number find(std::uint64_t id) const;
  /// Finds many at once, which overlaps their cache misses. `ids` need not be aligned. The caller
  /// will read so many bytes of each record.
  void find(const void* ids, std::span<Number> found, std::size_t wanted_bytes) const;
  /// A new one has a count of 1, and nothing else set. Throws std::bad_alloc.
  Number find_or_add(std::uint64_t id);
  void erase(Number number);

  /// Rises with an id's key, from 0 to 2^64 within this server's range.
  std::uint64_t place_of(std::uint64_t id) const { return tables::key_of(id) * servers_; }
  static std::size_t segment_at(std::uint64_t place) { return place >> 56U; }
  /// The places and numbers of a segment's records from this step on, in order. Gives how many
  /// records it has looked at.
  std::size_t list(std::size_t segment, std::uint64_t since_step,
                   std::vector<std::pair<std::uint64_t, Number>>& listed) const;

 private:
  struct Index;

  Number allocate();

  std::size_t record_bytes_;
  std::uint64_t servers_;
  unsigned chunk_bits_;
  std::deque<HostArena> memory_;
  std::vector<char*> chunks_;
  Number end_ = 0;
  std::vector<Number> free_;
  std::unique_ptr<Index> index_;
};

}  // namespace easgd::ps
