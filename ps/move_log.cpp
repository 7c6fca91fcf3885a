#include "ps/move_log.h"

#include <algorithm>

namespace easgd::ps {

using protocol::Payload;

void MoveLog::start_over() {
  published_ = Payload::copy_of(center_.data(), size());
  hash_ = sync::hash_of(center_);
  moves_.clear();
  owes_delivery_ = is_shared_ = false;
}

void MoveLog::publish(const std::string& codec) {
  const sync::Codec& chosen = *sync::codecs().at(codec);
  if (chosen.is_exact()) return start_over();
  if (codec != codec_) moves_.clear();
  codec_ = codec;
  const Payload next = is_shared_ ? Payload::allocate(size()) : published_;
  const Payload words = Payload::allocate(chosen.words(size()));
  // It adds the move just as each worker does, so that their hashes agree.
  chosen.encode_change(center_.data(), published_.data, words.data, next.data, size());

  moves_.push_back({hash_, words});
  while (moves_.size() > std::max<std::size_t>(chosen.moves_kept(), 1)) moves_.pop_front();
  published_ = next;
  hash_ = sync::hash_of({next.data, size()});
  owes_delivery_ = is_shared_ = false;
}

const Payload& MoveLog::published() {
  if (owes_delivery_) start_over();
  is_shared_ = true;
  return published_;
}

void MoveLog::answer(std::uint64_t copy_hash, protocol::Reply& reply) {
  if (reply.is_late && is_current(copy_hash)) return;
  const auto last_seen = std::ranges::find(moves_.rbegin(), moves_.rend(), copy_hash, &Move::from);
  if (last_seen == moves_.rend()) {
    reply.payload = published();
    return;
  }
  reply.codec = codec_;
  reply.moves = static_cast<std::uint32_t>(last_seen - moves_.rbegin() + 1);
  reply.payload = moves_.back().words;
  if (reply.moves == 1) return;
  const std::size_t words = reply.payload.size;
  reply.payload = Payload::allocate(words * reply.moves);
  for (std::size_t i = 0; i < reply.moves; ++i)
    std::copy_n(moves_[moves_.size() - reply.moves + i].words.data, words,
                reply.payload.data + i * words);
}

}  // namespace easgd::ps
