#include "ps/rows/change_log.h"

#include <cstring>
#include <utility>

namespace easgd::ps {

ChangeLog::ChangeLog(Partition& partition, bool is_alone, std::uint64_t follower, Instant now)
    : partition_(&partition),
      is_alone_(is_alone),
      follower_(follower),
      is_copied_(follower != 0),
      heard_at_(now),
      changed_(partition.sections()),
      round_(partition.sections()) {}

bool ChangeLog::has_room(Instant now) const {
  return is_alone_ ||
         (is_copied_ && now - round_since_.value_or(changed_since_.value_or(now)) < kLongestLag);
}

void ChangeLog::begin_push(Instant now) {
  if (!changed_since_) changed_since_ = now;
}

bool ChangeLog::begin_copy(std::uint64_t client, Instant now) {
  // A server that was replaced may still be running.
  if (follower_ != 0 && follower_ != client && now - heard_at_ < kLongestLag) return false;
  for (std::uint32_t section = 0; section < partition_->sections(); ++section) {
    for (const auto* lists : {&changed_, &round_}) {
      for (const RecordStore::Number number : (*lists)[section])
        partition_->store(section).at(number).is_changed = 0;
    }
  }
  *this = ChangeLog(*partition_, is_alone_, client, now);
  is_copied_ = false;
  return true;
}

bool ChangeLog::hears(std::uint64_t client, Instant now) {
  if (client == follower_) heard_at_ = now;
  return client == follower_;
}

const protocol::RowReply& ChangeLog::changes(std::uint64_t sequence) {
  if (sequence <= sequence_) return reply_;
  sequence_ = sequence;
  is_copied_ = true;
  if (reply_.is_last) {
    round_.swap(changed_);
    round_since_ = std::exchange(changed_since_, std::nullopt);
  }
  std::size_t room = 0;
  for (std::uint32_t section = 0; section < round_.size(); ++section)
    room += round_[section].size() * partition_->store(section).record_bytes();
  room = std::min(room, 2 * protocol::kUsualRowBytes);
  reply_ = {.is_last = true, .payload = protocol::Payload::allocate(room / sizeof(float))};
  std::size_t used = 0;
  // An id's candidate must not arrive after its row, so a section is sent whole before the next.
  for (std::uint32_t section = 0; section < round_.size() && reply_.is_last; ++section) {
    const RecordStore& store = partition_->store(section);
    std::vector<RecordStore::Number>& numbers = round_[section];
    std::uint32_t count = 0;
    for (; !numbers.empty() && used + store.record_bytes() <= room; numbers.pop_back()) {
      constexpr std::size_t kAhead = 8;
      if (numbers.size() > kAhead) __builtin_prefetch(&store.at(numbers[numbers.size() - kAhead]));
      tables::Record& record = store.at(numbers.back());
      if (record.is_changed == 0) continue;  // It has been freed.
      record.is_changed = 0;
      std::memcpy(reinterpret_cast<char*>(reply_.payload.data) + used, &record,
                  store.record_bytes());
      used += store.record_bytes();
      ++count;
    }
    if (count > 0) reply_.pieces.push_back({protocol::RowPiece::Kind::kRecords, section, count});
    reply_.is_last = numbers.empty();
  }
  reply_.payload.size = used / sizeof(float);
  partition_->describe(reply_);
  return reply_;
}

}  // namespace easgd::ps
