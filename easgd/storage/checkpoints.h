#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "easgd/storage/folder_claim.h"
#include "easgd/storage/manifest.h"
#include "easgd/storage/row_file.h"
#include "easgd/storage/safetensors.h"

namespace easgd {

/// An arena for each slot of state that the algorithm keeps on the shards, by its name.
using ShardState = std::map<std::string, std::span<float>>;

/// A folder of checkpoints. Each is a numbered folder with `center.safetensors`, a file for each
/// slot and, written last, `manifest.json`. Frozen weights and the rows of server tables lie
/// beside those folders, once for all.
/// What writes throws ClaimLost if the claim is.
class Checkpoints {
 public:
  explicit Checkpoints(std::string folder) : folder_(std::move(folder)) {}

  struct Found {
    std::vector<std::string> weight_files;
    Manifest manifest;
    std::map<std::string, std::string> slot_files;
  };

  /// Gives its number. `is_first` is of this claim. Throws Error, having harmed none.
  std::int64_t add(const FolderClaim& claim, const Manifest& manifest,
                   const std::vector<Variable>& variables, const float* center,
                   const Metadata& metadata, const ShardState& state = {},
                   const Extras& extras = {}, bool is_first = false) const;
  void remove(const FolderClaim& claim, std::int64_t number) const;
  /// Removes those that were never completed, and all but the newest `keep` and any that is pinned.
  void prune(const FolderClaim& claim, std::size_t keep) const;
  /// Pins the newest that has at most these steps, and gives its number.
  std::optional<std::int64_t> pin(const FolderClaim& claim, std::uint64_t most_steps) const;
  std::optional<std::int64_t> first_pinned() const;

  bool any() const { return !numbers().empty(); }
  /// The last that was completed, whether or not it is still sound.
  std::optional<std::int64_t> newest() const;
  std::string center_file(std::int64_t number) const;
  /// Reads the newest sound one, warning of any that it passes over. Nothing if there is none at
  /// all. Throws InputError if all are damaged, or they are of another model or a later format.
  /// It fills those of `state`'s slots that the checkpoint has.
  std::optional<Manifest> load(const std::vector<Variable>& variables, float* center,
                               const ShardState& state = {}, const Extras& extras = {}) const;
  /// The newest sound one, or the one with this number. Throws as `load` does.
  std::optional<Found> find(std::optional<std::int64_t> number, bool verifies_rows = true) const;

  /// A name for a new file of rows.
  static std::string fresh_row_file();
  std::string row_file(const std::string& name) const { return folder_ + "/" + name; }
  /// Throws InputError.
  std::deque<RowFile> open_rows(const std::vector<std::string>& names) const;

 private:
  using Read = std::function<void(const std::string&, const Manifest&)>;

  /// Calls read(its folder, its manifest) on each, newest first, until that throws no InputError.
  std::optional<Manifest> first_sound(const std::vector<std::int64_t>& candidates, const Read& read,
                                      bool verifies_rows = true) const;
  /// Newest first.
  std::vector<std::int64_t> numbers() const;
  std::string path_of(std::int64_t number) const;
  std::string frozen_file(std::uint64_t hash) const;
  std::vector<std::string> weight_files(const std::string& folder, const Manifest& manifest) const;
  void prune_shared(const FolderClaim& claim) const;

  std::string folder_;
};

}  // namespace easgd
