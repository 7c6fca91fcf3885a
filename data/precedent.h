#pragma once

#include <optional>

#include "data/columns.h"

namespace easgd {

/// A mean and a deviation for each number of a sample, as a config has them.
struct Statistics {
  std::vector<std::string> means;
  std::vector<std::string> deviations;

  bool is_whole() const;
  std::string yaml() const;
};

/// How the model that a job goes on from has read its samples. Its weights mean nothing otherwise,
/// so the job reads them in the same way wherever its own config is silent. The calls change that
/// config's `data` section, and throw InputError.
class Precedent {
 public:
  /// `earlier` has that model's `data` and `model` sections. It `is_resumed` if it is the job's own
  /// run, whose config leaves out only what was found in the files.
  Precedent(std::string place, Options earlier, bool is_resumed);

  const std::string& place() const { return place_; }
  bool is_resumed() const { return is_resumed_; }
  Options model() const { return model_; }

  /// Copies a key that the earlier model has and `data` lacks.
  void lend(Options& data, const std::string& key) const;
  /// For a config that lists no columns. With `found`, only if they are all among those.
  void lend_columns(Options& data, const Columns* found) const;
  /// Puts the listed columns in the earlier order, if they are the same ones, and then lends what
  /// is done to their values.
  void order_columns(Options& data) const;
  std::int64_t category_format() const;
  /// Empty if it has none.
  std::vector<std::string> class_names() const;
  /// Those that still apply, with empty texts for the rest. `columns` is null if there are none.
  Statistics statistics(std::size_t period, const Columns* columns, float scale) const;

 private:
  std::vector<std::string> listed(const char* key) const;

  std::string place_;
  mutable Options data_;
  Options model_;
  bool is_resumed_;
};

}  // namespace easgd
