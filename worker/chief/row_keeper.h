#pragma once

#include "easgd/storage/checkpoints.h"
#include "worker/training.h"

namespace easgd::worker {

/// The chief's way to the server tables: it fills empty servers from the last checkpoint, and
/// writes the rows of the next. Its calls block, hold only a few rows at a time, and may throw
/// RowsUnavailable, after which any may be repeated.
class RowKeeper {
 public:
  /// Both must outlive it. `last` is the checkpoint to go on from, if any.
  RowKeeper(const Training& training, const FolderClaim& claim,
            const std::optional<Manifest>& last);

  tables::RowClient& client() { return *client_; }
  /// `step` is the run's.
  void follow(std::uint64_t generation, std::uint64_t step);
  /// As a `Manifest` has it. Unless it is set, it follows from where the rows come from.
  std::uint64_t step_offset();
  void set_step_offset(std::uint64_t offset) { step_offset_ = offset; }
  /// Tells a restarted server of the tables.
  void greet(std::size_t server);
  /// Fills the servers that are empty. True once all have their rows, and their copies.
  bool fill();

  /// Writes the rows that have changed since the last checkpoint, or now and then all, and has
  /// `add_checkpoint` save a manifest with these files. Throws Error, having harmed nothing.
  void save(const std::function<void(const std::vector<std::string>&)>& add_checkpoint);

 private:
  /// Where a server stood when its rows began to be saved.
  struct Mark {
    std::uint64_t incarnation = 0;
    std::uint64_t step = 0;
  };

  Checkpoints checkpoints() const;
  bool may_extend_chain(const std::vector<Mark>& marks, std::uintmax_t table_bytes) const;
  void write_rows(const std::string& path, const std::vector<Mark>& marks, bool only_changes);

  const Training& training_;
  const FolderClaim& claim_;
  bool is_filling_ = false;
  std::unique_ptr<tables::RowClient> client_;
  std::uint64_t step_ = 0;
  std::optional<std::uint64_t> step_offset_;
  std::vector<std::string> chain_;
  std::vector<Mark>
      marks_;  ///< Of its last file; empty if the servers' rows may not follow from that.
};

/// Throws InputError unless a checkpoint's server tables are these.
void check_server_tables(std::span<const tables::ServerTable> specs, const Checkpoints& checkpoints,
                         const Manifest& manifest);

}  // namespace easgd::worker
