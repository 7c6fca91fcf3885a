#pragma once

// What is said about the rows of server tables: by workers, by the chief, and between servers.
// A request is repeated until it is answered, and every operation bears that.

#include <cstdint>
#include <string>
#include <vector>

#include "easgd/protocol/payload.h"

namespace easgd::protocol {

/// A sender keeps a message's payload, and that of its reply, near this.
inline constexpr std::size_t kUsualRowBytes = std::size_t{1} << 20U;
inline constexpr std::size_t kMaxServerTables = 1024;
inline constexpr std::size_t kMaxSetupBytes = std::size_t{2} << 20U;

/// How a server stands with its share of the rows, in one generation.
enum class RowState : std::uint8_t {
  kUnset,    ///< Nobody has told it of any table.
  kFilling,  ///< It is asking the next server for its copy, or reading that.
  kEmpty,    ///< There was no copy, so only the chief can fill it.
  kCopying,  ///< It has its rows, and takes no push until the next server has them too.
  kReady,
};

struct RowLoad {
  RowState state = RowState::kUnset;
  std::uint64_t rows = 0;
  std::uint64_t candidates = 0;  ///< Ids that have yet to reach `min_count`.
  std::uint64_t bytes = 0;       ///< Of those, and of its copy of another server's.
  std::uint64_t bad_pushes = 0;  ///< Dropped or scaled down.
};

enum class RowOperation : std::uint8_t {
  kGreet,     ///< Does nothing, so that the reply tells the state.
  kTrain,     ///< Applies the pushes, and then gives rows as training sees them.
  kRead,      ///< Gives rows as a model file would.
  kScan,      ///< Gives one section's records, in order, from a place on.
  kRestore,   ///< Takes records from the chief, until one `is_last`.
  kFollow,    ///< The sender starts a copy of this server's rows, which it then scans.
  kChanges,   ///< Gives the follower the records that have changed.
  kScanCopy,  ///< Like a scan, of this server's copy of the sender's rows.
};

/// A run of a payload.
struct RowPiece {
  enum class Kind : std::uint32_t {
    kPush,          ///< Ids; how often each occurred; and a row of summed gradients for each.
    kPushWithRows,  ///< Those, and then each row as it was fetched.
    kFetch,         ///< Ids. The reply has a row for each.
    kRecords,       ///< Whole records.
  };

  Kind kind = Kind::kFetch;
  std::uint32_t index = 0;  ///< Of the table, or for records of the section.
  std::uint32_t count = 0;

  bool is_push() const { return kind <= Kind::kPushWithRows; }
  /// In a request, for each id of a push or a fetch.
  std::size_t words_an_id(std::size_t width) const {
    return !is_push() ? 2 : kind == Kind::kPush ? 3 + width : 3 + 2 * width;
  }
};

/// The last push of a rank that a server has applied.
struct Pusher {
  std::uint64_t rank = 0;
  std::uint64_t client = 0;
  std::uint64_t sequence = 0;
};

struct RowScan {
  std::uint32_t section = 0;
  std::uint64_t place = 0;       ///< 0, or what the last reply gave.
  std::uint64_t since_step = 0;  ///< Records that were last changed before it are left out.
  bool only_weights = false;     ///< Leaves the optimizer's state off each record.
};

struct RowRequest {
  RowOperation operation = RowOperation::kGreet;
  std::uint64_t generation = 0;
  std::uint32_t rank = 0;  ///< As `Sender::id`.
  std::uint64_t client = 0;
  std::uint64_t number = 0;  ///< Which the reply names.
  /// Counts this client's pushes to this server from 1, or a follower's requests for changes.
  std::uint64_t sequence = 0;
  std::uint64_t acked = 0;  ///< The pushes up to this one have been answered.
  std::uint64_t step = 0;   ///< The run's, as far as the sender knows.
  float rate_factor = 1;
  RowScan scan;
  // To restore: whether all has been sent, and to which start of the server's process.
  bool is_last = false;
  std::uint64_t incarnation = 0;
  std::string setup;  ///< Of the tables, if the server has asked for that.
  std::vector<RowPiece> pieces;
  Payload payload;
};

struct RowReply {
  enum class Outcome : std::uint8_t {
    kDone,
    kLater,    ///< Nothing was done; ask again.
    kAbsent,   ///< There is no such copy, or the sender is not the follower.
    kRefused,  ///< The job cannot go on.
  };

  std::uint64_t number = 0;
  Outcome outcome = Outcome::kLater;
  RowState state = RowState::kUnset;
  std::uint64_t incarnation = 0;
  std::uint64_t follower = 0;  ///< With a scan of a copy: the client that keeps it.
  std::uint64_t step = 0;      ///< The latest that the server has heard of.
  std::uint64_t bytes = 0;     ///< To a greeting: of its own records.
  std::uint64_t place = 0;     ///< Where a scan goes on,
  bool is_last = false;        ///< unless it, or a round of changes, is over.
  std::string reason;
  std::vector<Pusher> pushers;
  std::vector<RowPiece> pieces;
  Payload payload;
};

}  // namespace easgd::protocol
