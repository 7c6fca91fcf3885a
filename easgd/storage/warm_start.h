#pragma once

#include <map>
#include <string>
#include <vector>

#include "easgd/options.h"
#include "easgd/storage/table_tensors.h"

namespace easgd {

/// `train.init_from`: first weights from another program's file. Every failure is an InputError.
class WarmStart {
 public:
  /// Reads the key from the `train` section, if it is there, but no file.
  WarmStart(Options train, const std::vector<Variable>& variables);

  /// Overwrites the variables that the file has, and returns a line for each thing left unmatched.
  /// The rows of server tables are only looked for, since they go straight to the servers.
  std::vector<std::string> apply(float* arena, const Extras& extras = {},
                                 std::span<const tables::ServerTable> server_tables = {}) const;
  /// Empty if there is no file to start from.
  const std::string& path() const { return path_; }

 private:
  struct Mapping {
    std::string from;
    bool from_tensorflow = false;
    std::vector<std::int64_t> axes;
    bool channels_last = false;
    Options options;
  };

  void read_mapping(Options item);
  static std::vector<std::int64_t> axes_of(const Mapping& mapping, std::size_t rank);

  Options train_;
  std::vector<Variable> variables_;
  std::string path_;
  std::map<std::string, Mapping> mappings_;  ///< By variable.
};

}  // namespace easgd
