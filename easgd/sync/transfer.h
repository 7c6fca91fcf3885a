#pragma once

#include <bitset>
#include <memory>
#include <optional>

#include "easgd/sync/packed_changes.h"
#include "easgd/sync/table_rows.h"
#include "easgd/variables/shares.h"

namespace easgd::sync {

/// The period of a group that follows the speed of its exchanges.
inline constexpr std::uint64_t kAutoPeriod = 0;

/// The variables from `first` up to `end`, by their index.
struct Fragment {
  std::size_t first = 0;
  std::size_t end = SIZE_MAX;

  bool contains(std::size_t variable) const { return variable >= first && variable < end; }
  bool is_whole() const { return first == 0 && end == SIZE_MAX; }
};

/// Variables that are exchanged alike.
struct ParameterGroup {
  std::vector<std::size_t> variables;  ///< Rising.
  protocol::Method method;
  WorkerHalf worker;
  std::uint64_t period = 1;
  /// Steps by which its first exchange comes early, so that workers do not all exchange at once.
  std::uint64_t phase = 0;
  /// If set, it stands in at a shard whose center the worker's copy may no longer match.
  std::shared_ptr<const ParameterGroup> if_copy_is_stale;
  /// If set, it stands in at a worker's last exchange, after which no residual would be sent.
  std::shared_ptr<const ParameterGroup> if_last;
  /// They take turns, each once a period. Those of the weights hold for the statistics too.
  std::vector<Fragment> fragments{Fragment()};

  Wire wire() const { return worker.wire(*codecs().at(method.codec)); }
};

enum Group : std::size_t { kWeights, kStatistics, kTables, kGroupCount };
using ParameterGroups = std::array<ParameterGroup, kGroupCount>;
using GroupSet = std::bitset<kGroupCount>;

/// One operation on the whole center, in memory that the caller lends until it is over.
struct Transfer {
  protocol::Operation operation = protocol::Operation::kPull;
  float* arena = nullptr;  ///< A pull without one takes only the slots.
  /// An exchange takes the `due` ones. Slots are those of the weights.
  const ParameterGroups* groups = nullptr;
  GroupSet due = GroupSet().set();
  float* center_copy = nullptr;  ///< An arena. A pull names it if it is to become that copy.
  /// An exchange takes their `rows`, and a seed or a restore what is known, in place of the
  /// arena's.
  std::span<const TableRows> tables;
  std::uint64_t round = 0;
  std::uint64_t run_step = 0;
  std::span<float* const> slots;  ///< To pull or restore: an arena for each of the algorithm's.
  /// As a request has them.
  std::uint64_t steps = 1;
  std::uint64_t fresh_until = protocol::kNoBudget;
  float usual_gap = 0;
  std::uint64_t base_round = 0;
  bool follows_partial = false;
  bool is_last = false;
  protocol::Pace pace;
  Fragment fragment;  ///< What an exchange takes of the weights and the statistics.
  /// In place of those of the weights' method.
  std::optional<std::array<float, 4>> options;
  /// If they are set, the weights' snapshot is in these words, and not in the arena.
  const PackedChanges* packed = nullptr;
  const float* packed_words = nullptr;
  bool takes_frozen = false;        ///< And no other variables.
  std::span<const Interval> share;  ///< Empty for all.
};

/// Names a chunk of the center, bit for bit.
std::uint64_t hash_of(std::span<const float> values);

/// Cuts one shard's share of a transfer into requests, and applies their replies to memory.
class Chunker {
 public:
  struct Chunk {
    std::size_t part = 0;
    std::size_t first = 0;  ///< Within the part.
    std::size_t count = 0;
    std::size_t credit_bytes = 0;
  };

  /// The layout must outlive it.
  Chunker(const Transfer& transfer, const Layout& layout, std::size_t shard, bool copy_is_stale);

  const Transfer& transfer() const { return transfer_; }
  bool is_exhausted() const { return next_.part == parts_.size(); }
  /// Completes `request` as the next chunk, of at most `chunk_bytes` in float32. Nothing if none is
  /// left, or it would take more than `credit_bytes`. A payload with no owner is borrowed.
  std::optional<Chunk> take(protocol::Request& request, std::size_t chunk_bytes,
                            std::size_t credit_bytes);
  /// False if the reply does not fit.
  bool absorb(const Chunk& chunk, const protocol::Reply& reply) const;
  /// Nothing may still be reading its request.
  void leave_out(const Chunk& chunk) const;
  void leave_out_the_rest();

 private:
  /// What the transfer takes of one piece: all of it, or some of a table's rows.
  struct Part {
    Piece piece;
    std::size_t offset;  ///< The piece's, within the shard.
    std::size_t size;
    float* values;  ///< The variable's start, or that of the first row's values.
    float* center_copy = nullptr;
    const ParameterGroup* group = nullptr;
    Wire wire;
    bool takes_options = false;  ///< The transfer's.
    const float* packed_words = nullptr;
    std::string slot;
    const TableRows* table = nullptr;
    std::vector<std::uint32_t> rows;
    std::size_t width = 1;
  };

  void add_parts(Piece piece, const Variable& variable, std::size_t offset);
  void choose_rows(Part& part, const TableRows& table, std::size_t width) const;
  template <class Visit>
  void each_run(const Chunk& chunk, const Visit& visit) const;
  std::optional<LocalRun> only_run(const Chunk& chunk) const;
  protocol::Payload payload_of(const Chunk& chunk) const;
  /// Gives the device's words for the chunk, and fills in the snapshot that they stand for.
  protocol::Payload unpack(const Chunk& chunk) const;
  /// The chunk's part of the snapshot or of the copy of the center, in memory of its own.
  protocol::Payload gather(const Chunk& chunk, float* LocalRun::*array) const;
  /// The same, but in place if it is contiguous there.
  protocol::Payload borrow_or_gather(const Chunk& chunk, float* LocalRun::*array) const;
  /// It may be the worker's copy itself, which the reply has then moved. Nothing if the reply does
  /// not fit.
  std::optional<protocol::Payload> center_after(const Chunk& chunk,
                                                const protocol::Reply& reply) const;
  bool exchanges() const { return transfer_.operation == protocol::Operation::kExchange; }

  Transfer transfer_;
  bool copy_is_stale_;
  std::vector<Part> parts_;
  std::size_t longest_chunk_;
  Chunk next_;
};

}  // namespace easgd::sync
