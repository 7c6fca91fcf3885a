#include "ps/rows/record_store.h"
#include "ps/rows/segment_memory.h"

#include <absl/container/flat_hash_set.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace easgd::ps {
namespace {

using Number = RecordStore::Number;

constexpr std::size_t kChunkBytes = std::size_t{64} << 20U;
constexpr std::size_t kHugePage = std::size_t{2} << 20U;
constexpr std::size_t kCacheLine = 64;

}  // namespace

/// Lets a set of record numbers be searched by id.
struct RecordsById {
  using is_transparent = void;

  /// Matches the first record whose few bits of hash in the set are the id's, without reading it.
  struct Guess {
    std::uint64_t id;
  };

  std::size_t operator()(std::uint64_t id) const {
    // A segment's keys share their high bits, which the set must not see.
    const auto product = static_cast<__uint128_t>(tables::key_of(id)) * 0x9e3779b97f4a7c15U;
    return static_cast<std::size_t>(product ^ (product >> 64U));
  }
  std::size_t operator()(Number number) const {
    return (*this)(std::uint64_t{store->at(number).id});
  }
  std::size_t operator()(Guess guess) const { return (*this)(guess.id); }
  bool operator()(Number /*number*/, Guess /*guess*/) const { return true; }
  bool operator()(Guess /*guess*/, Number /*number*/) const { return true; }
  bool operator()(Number a, Number b) const { return a == b; }
  bool operator()(Number number, std::uint64_t id) const { return store->at(number).id == id; }
  bool operator()(std::uint64_t id, Number number) const { return (*this)(number, id); }

  const RecordStore* store = nullptr;
};

struct RecordStore::Index {
  using Segment = absl::flat_hash_set<Number, RecordsById, RecordsById, SegmentAllocator<Number>>;

  explicit Index(const RecordStore* store) {
    segments.reserve(kSegments);
    while (segments.size() < kSegments)
      segments.emplace_back(0, RecordsById{store}, RecordsById{store},
                            SegmentAllocator<Number>(&memory));
  }

  Segment& segment_of(const RecordStore& store, std::uint64_t id) {
    return segments[segment_at(store.place_of(id))];
  }

  SegmentMemory memory{kSegments};
  std::vector<Segment> segments;
};

RecordStore::RecordStore(std::size_t record_bytes, std::size_t servers)
    : record_bytes_(record_bytes),
      servers_(servers),
      chunk_bits_(std::countr_zero(std::bit_floor(kChunkBytes / record_bytes))),
      index_(std::make_unique<Index>(this)) {}

RecordStore::~RecordStore() = default;

std::size_t RecordStore::memory_bytes() const {
  std::size_t bytes = end_ * record_bytes_ + free_.capacity() * sizeof(Number);
  for (const Index::Segment& segment : index_->segments)
    bytes += segment.capacity() * (sizeof(Number) + 1);
  return bytes;
}

Number RecordStore::find(std::uint64_t id) const {
  const Index::Segment& segment = index_->segment_of(*this, id);
  const auto found = segment.find(id);
  return found != segment.end() ? *found : kAbsent;
}

// Unless the set's prefetch is inlined, g++ drops the call as having no effect.
[[gnu::flatten]] void RecordStore::find(const void* ids, std::span<Number> found,
                                        std::size_t wanted_bytes) const {
  constexpr std::size_t kAhead = 12;
  const auto id_at = [&](std::size_t index) {
    std::uint64_t id = 0;
    std::memcpy(&id, static_cast<const char*>(ids) + index * sizeof id, sizeof id);
    return id;
  };
  const auto segment_of = [&](std::size_t index) -> const Index::Segment& {
    return index_->segment_of(*this, id_at(index));
  };
  // Each id needs a line of the set and then its record. Every stage only asks for what the next
  // will read, so none waits for memory.
  const std::size_t last = std::min(wanted_bytes, 4 * kCacheLine) - 1;
  for (std::size_t i = 0; i < std::min(kAhead, found.size()); ++i) segment_of(i).prefetch(id_at(i));
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (i + kAhead < found.size()) segment_of(i + kAhead).prefetch(id_at(i + kAhead));
    const auto guess = segment_of(i).find(RecordsById::Guess{id_at(i)});
    found[i] = guess != segment_of(i).end() ? *guess : kAbsent;
    if (found[i] == kAbsent) continue;
    const char* record = reinterpret_cast<const char*>(&at(found[i]));
    for (std::size_t byte = 0; byte < last; byte += kCacheLine)
      __builtin_prefetch(record + byte, 0, 2);
    __builtin_prefetch(record + last, 0, 2);
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] != kAbsent && at(found[i]).id != id_at(i)) found[i] = find(id_at(i));
  }
}

Number RecordStore::allocate() {
  if (!free_.empty()) {
    const Number number = free_.back();
    free_.pop_back();
    return number;
  }
  if (end_ == kAbsent) throw std::bad_alloc();
  if (end_ >> chunk_bits_ == chunks_.size()) {
    const std::size_t bytes = record_bytes_ << chunk_bits_;
    auto* chunk =
        reinterpret_cast<char*>(memory_.emplace_back(bytes / sizeof(float)).values().data());
    // Rows are read at random. A small table is spared a whole huge page.
    const std::size_t spared = chunks_.empty() ? kHugePage : 0;
    ::madvise(chunk + spared, bytes - spared, MADV_HUGEPAGE);
    chunks_.push_back(chunk);
  }
  return end_++;
}

Number RecordStore::find_or_add(std::uint64_t id) {
  if (const Number found = find(id); found != kAbsent) return found;
  const Number number = allocate();
  at(number) = {.id = id, .count = 1};
  index_->segment_of(*this, id).insert(number);
  return number;
}

void RecordStore::erase(Number number) {
  index_->segment_of(*this, at(number).id).erase(number);
  at(number) = {};
  free_.push_back(number);
}

std::size_t RecordStore::list(std::size_t segment, std::uint64_t since_step,
                              std::vector<std::pair<std::uint64_t, Number>>& listed) const {
  const Index::Segment& numbers = index_->segments[segment];
  listed.clear();
  for (const Number number : numbers) listed.emplace_back(0, number);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < listed.size(); ++i) {
    constexpr std::size_t kAhead = 16;
    if (i + kAhead < listed.size()) __builtin_prefetch(&at(listed[i + kAhead].second));
    const tables::Record& record = at(listed[i].second);
    if (record.step >= since_step) listed[kept++] = {place_of(record.id), listed[i].second};
  }
  listed.resize(kept);
  std::ranges::sort(listed);
  return numbers.size();
}

}  // namespace easgd::ps
