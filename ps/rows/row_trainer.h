#pragma once

#include <memory>

#include "ps/rows/change_log.h"
#include "ps/rows/staleness.h"

namespace easgd::ps {

/// Gives one table's rows, admits its ids, and runs its optimizer on what workers push.
class RowTrainer {
 public:
  /// As a payload has them. The ids differ, and need not be aligned.
  struct Push {
    const void* ids;
    const float* counts;  ///< Each holds the bits of an integer.
    const float* gradients;
    const float* fetched;  ///< The rows that those were taken at; it may be null.
    std::size_t size;
    float scale;  ///< Of the gradients.
    float rate_factor;
    std::uint64_t window;  ///< The other workers' steps that are in flight.
  };

  /// The setup must outlive it.
  RowTrainer(const tables::Setup& setup, std::size_t table, std::unique_ptr<Optimizer> optimizer);

  /// An id that has no row gives zeros, unless its first push would admit it and this is
  /// `for_training`: then it gives what that row will start as.
  void fetch(const Partition& partition, const void* ids, std::size_t size, bool for_training,
             float* out);
  /// False if some rows were left as they were, since they would have gone beyond the limit.
  bool push(Partition& partition, ChangeLog& log, const Push& push);

 private:
  void first_row(std::uint64_t id, float* row) const;
  /// Counts the uses of an id that has no live row, and gives its new one if that admits it.
  RecordStore::Number admit(Partition& partition, ChangeLog& log, std::uint64_t id,
                            std::uint64_t uses) const;
  bool is_live(const Partition& partition, const RecordStore& store,
               RecordStore::Number number) const {
    return number != RecordStore::kAbsent &&
           !table_.has_expired(store.at(number), partition.step());
  }
  /// Copies a small push's rows and gradients into the scratch arrays, and their records' numbers
  /// into `found_`. Gives how many have a row.
  template <class Width>
  std::size_t gather(Partition& partition, ChangeLog& log, const Push& push, Width width);
  /// Steps the first `rows` of the scratch arrays.
  void step(std::size_t rows, std::uint64_t number, const Push& push);

  const tables::ServerTable& table_;
  std::uint32_t section_;
  std::uint64_t seed_;
  float weight_limit_;
  std::unique_ptr<Optimizer> optimizer_;
  RowDamping damping_;
  std::vector<const float*> fetched_;  ///< For each row of the scratch arrays.
  std::size_t rows_at_once_;
  std::vector<float> shares_;
  std::vector<RecordStore::Number> found_;
  /// The weights, each slot and the gradients, of so many rows each.
  std::vector<float> scratch_;
  std::vector<std::span<float>> slots_;
};

}  // namespace easgd::ps
