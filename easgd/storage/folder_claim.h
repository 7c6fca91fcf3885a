#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>

#include "easgd/base/file.h"
#include "easgd/base/time.h"

namespace easgd {

/// A write was stopped because the folder is no longer the writer's.
class ClaimLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The sole right to write a folder's results, on a disk that several hosts may share.
///
/// Claims are numbered terms under `.claims/`. Each holder makes its files in a folder of its own
/// there, and renames them into place. A successor removes that folder, so an earlier holder's
/// writes fail however late it wakes. No lock decides who holds it, so none can outlive its holder.
///
/// A store has no rename, so there a holder looks at the terms just before each write takes effect.
/// Any call may then throw StoreFailure.
class FolderClaim {
 public:
  struct Holder {
    std::string servers;     ///< Of its job, which tells one job from another.
    bool stands_in = false;  ///< For its job's chief, who may take the claim back.
    bool is_brief = false;   ///< Others wait for it. It keeps the last holder's servers.

    // Of one that was read.
    std::uint64_t term = 0;
    bool is_released = false;
  };

  /// The last holder, if there was one.
  static std::optional<Holder> holder_of(const std::string& folder);
  /// Made with the folder's first claim, and never changed. 0 if there is none.
  static std::uint64_t identity_of(const std::string& folder);

  /// Takes it, if it is free or its holder has been dead for up to a `lease`. Throws InputError,
  /// which calls a live holder another `user`, such as "job".
  static std::unique_ptr<FolderClaim> take(const std::string& folder, const Holder& self,
                                           const char* user, Duration lease);
  /// Takes it from the holder of `term`, live or not. Null if a later one has come first. Throws
  /// InputError.
  static std::unique_ptr<FolderClaim> take_after(const std::string& folder, const Holder& self,
                                                 std::uint64_t term);

  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim();

  const std::string& folder() const { return folder_; }
  std::uint64_t term() const { return term_; }
  std::uint64_t identity() const { return identity_; }
  /// Counts the times that it was claimed anew, after which open files are the wrong ones.
  int moves() const { return moves_; }
  /// Whether the last holder went without releasing it, and so may still have files open.
  bool follows_a_loss() const { return follows_a_loss_; }
  /// In a store, as of a moment ago.
  bool is_held() const;
  /// The same for a store, from any thread and for as long as it is kept.
  std::function<bool()> watch() const {
    return [held = held_] { return held->load(); };
  }
  /// Claims a folder that has no identity, such as this one after its removal, under the same
  /// identity. False if it has one by now. Throws InputError.
  bool move_to(const std::string& folder);

  // These throw ClaimLost, or Error if the disk fails.
  /// `write` makes a file at the path that it is given, which then takes the place of `path`.
  void publish(const std::string& path, const std::function<void(const std::string&)>& write) const;
  void publish(const std::string& path, const std::string& text) const;
  /// Does nothing if there is no such file.
  void remove(const std::string& path) const;
  void check() const;
  /// Frees the little space that it has kept for a last word on a full disk.
  void give_up_reserve() const;

 private:
  FolderClaim(Holder self, std::uint64_t identity);

  bool claim(const std::string& folder, std::uint64_t term);
  /// Makes its own folder on a disk.
  void furnish();
  void release();

  Holder self_;
  std::uint64_t identity_;
  int process_;
  std::string folder_;
  std::uint64_t term_ = 0;
  std::string own_;  ///< The folder that it writes in.
  int moves_ = 0;
  bool follows_a_loss_ = false;
  Descriptor lock_;
  std::shared_ptr<std::atomic<bool>> held_;
  std::jthread beating_;
};

/// For a task that writes a few files of its own in a folder that a job's chief has claimed.
class FolderGuest {
 public:
  explicit FolderGuest(std::string folder) : folder_(std::move(folder)) {}

  /// False once the folder has been removed or has gone to another run, since the first call that
  /// found it claimed.
  bool is_welcome() const;

 private:
  std::string folder_;
  mutable std::uint64_t identity_ = 0;
};

}  // namespace easgd
