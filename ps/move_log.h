#pragma once

#include <deque>
#include <span>

#include "easgd/sync/transfer.h"

namespace easgd::ps {

/// One chunk of the center as the workers know it, and the last moves that led there. A move is
/// rounded once and all workers get the same bytes. What it leaves out goes with the next.
///
/// Workers name their copies by hash, so nothing is kept for any one of them.
class MoveLog {
 public:
  /// The chunk must outlive it.
  explicit MoveLog(std::span<const float> center) : center_(center) { start_over(); }

  bool is_current(std::uint64_t copy_hash) const { return copy_hash == hash_; }
  /// Moves what the workers know towards the center.
  void publish(const std::string& codec);
  /// The center has taken steps that count as delivered, so no newcomer may be left without them.
  void note_delivery() { owes_delivery_ = true; }

  /// What a worker that has no copy should start from.
  const protocol::Payload& published();
  /// Fills in the payload that brings a copy up to date. A late reply may need none.
  void answer(std::uint64_t copy_hash, protocol::Reply& reply);

  std::size_t size() const { return center_.size(); }

 private:
  struct Move {
    std::uint64_t from;  ///< A hash.
    protocol::Payload words;
  };

  void start_over();

  std::span<const float> center_;
  protocol::Payload published_;
  bool is_shared_ = false;  ///< A reply may hold `published_`, which must then not be changed.
  std::uint64_t hash_ = 0;
  std::string codec_;
  std::deque<Move> moves_;
  bool owes_delivery_ = false;
};

}  // namespace easgd::ps
