#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "easgd/metrics/event_file.h"
#include "easgd/protocol/messages.h"

namespace easgd {

struct Evaluation {
  double loss = 0;
  double accuracy = 0;  ///< NaN for a model that predicts a number.
  std::uint64_t samples = 0;
  std::optional<double> auc;          ///< For two classes, if both occur.
  std::optional<double> calibration;  ///< The mean prediction over the mean label.
  std::optional<double> group_auc;    ///< The mean over groups with both classes, by their weights.
  std::string label;                  ///< Of one among another's `others`.
  std::vector<Evaluation> others;     ///< Of the model's other outputs.

  /// All but the count, with another output's named as in `LABEL_auc`.
  Scalars scalars() const;

  /// "loss 0.3100, accuracy 85.70%, AUC 0.9110"
  std::string describe() const;
  std::string json() const;
};

/// The ids that some of the training samples bring to a table.
struct IdCount {
  std::string table;
  std::uint64_t samples = 0;
  bool is_of_all_samples = false;
  double ids = 0;
  double admitted = 0;  ///< Those that reach `min_count`.
  std::optional<double>
      collisions;  ///< Of a hashed table: the share that have no row to themselves.
};

/// A run's `summary.json`, format 1.
struct Summary {
  struct Shard {
    std::string device;
    std::uint64_t bytes = 0;
    protocol::ShardLoad load;
  };

  protocol::Outcome outcome = protocol::Outcome::kFailed;
  std::string reason;
  protocol::Work work;
  std::string algorithm;
  std::optional<double> moving_rate;
  std::string emulated_link;
  std::string alarm;  ///< The last of each kind that was raised.
  std::uint64_t generation = 0;
  /// Samples that the epochs ask for and the center lacks, and those that were stepped on again.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> missed_and_repeated;
  /// The bad rows of the training and of the evaluation files, under `on_error: skip`.
  std::optional<std::array<std::uint64_t, 2>> skipped_rows;
  std::optional<Evaluation> eval;
  std::vector<protocol::TrainerRecord> workers;
  std::vector<Shard> shards;
  std::vector<IdCount> hashed_tables;
};

/// Throws Error.
void write_summary(const std::string& path, const Summary& summary);

/// The outcome, reason, alarm, work and evaluation. Nothing if the file is missing or damaged.
/// Throws LaterFormat.
std::optional<Summary> read_summary(const std::string& path);

/// Puts a program's own scores into the file's `eval`, if there is such a file.
void amend_summary(const std::string& path, const Scalars& scores);

/// Records a failure that the chief could not, keeping whatever else the file holds. If there
/// is none, it is made from `done`.
void mark_summary_failed(const std::string& path, const std::string& reason,
                         const protocol::Work& done);

}  // namespace easgd
