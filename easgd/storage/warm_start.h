#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "easgd/options.h"
#include "easgd/storage/checkpoints.h"
#include "easgd/storage/table_tensors.h"

namespace easgd {

/// `train.init_from`: first weights from a file of any program's, or from a run directory. Every
/// failure is an InputError.
class WarmStart {
 public:
  /// Reads the key from the `train` section, if it is there, but no file.
  WarmStart(Options train, const std::vector<Variable>& variables);

  /// What the key names in that section; empty if nothing.
  static std::string path_in(Options train);

  /// Overwrites the variables that the file has, and returns a line for each thing left unmatched.
  /// The rows of server tables are only looked for, since they go straight to the servers.
  std::vector<std::string> apply(float* arena, const Extras& extras = {},
                                 std::span<const tables::ServerTable> server_tables = {}) const;
  /// The same for the state that a run's algorithm kept on its servers.
  void apply_state(const ShardState& state) const;
  /// Empty if there is nothing to start from.
  const std::string& path() const { return path_; }
  /// The first file of weights.
  std::string weights_file() const { return origin().weight_files.front(); }
  /// The rows of a run's checkpoint, with their optimizer state. None for a file.
  std::deque<RowFile> open_rows() const;
  /// The layers that `map` names.
  std::set<std::string> mapped_layers() const;
  /// That of a run's worker with this name, or else of one chosen by the rank. Nothing for a file.
  /// Any thread may call it.
  std::optional<std::string> optimizer_file(const std::string& task, std::size_t rank) const;

 private:
  struct Mapping {
    std::string from;
    bool from_tensorflow = false;
    std::vector<std::int64_t> axes;
    bool channels_last = false;
    Options options;
  };

  void read_mapping(Options item);
  /// It is looked for once, since its run may still be adding checkpoints.
  const Checkpoints::Found& origin() const;
  static std::vector<std::int64_t> axes_of(const Mapping& mapping, std::size_t rank);

  Options train_;
  std::vector<Variable> variables_;
  std::string path_;
  std::map<std::string, Mapping> mappings_;  ///< By variable.
  mutable std::optional<Checkpoints::Found> origin_;
};

}  // namespace easgd
