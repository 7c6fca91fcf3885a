#pragma once

#include <array>
#include <optional>

#include "data/feed.h"
#include "data/precedent.h"
#include "data/preparation.h"
#include "data/records.h"

namespace easgd {

struct Batch {
  int rows;
  const float* inputs;
  const std::int32_t* labels;
  std::span<const std::string> places;  ///< For each row, of records that are read without labels.
  std::span<const std::string> kept;    ///< For each such row, the text of each kept column.
};

/// Goes through a split once, in order, in batches of at most `batch_size`. It may be used on any
/// thread.
using Scan = std::function<void(int batch_size, const std::function<void(const Batch&)>& visit)>;

/// What a `Data` is for, beyond its config.
struct DataUse {
  std::vector<std::string> kept;      ///< Columns that a scan gives as they are.
  std::vector<std::string> embedded;  ///< Columns that the model reads as ids.
  std::optional<Precedent> precedent;
  bool has_first_weights = false;  ///< They come from a file, and so expect labels as they are.
};

/// A config's `data` section: from its files to the samples that a model takes. Every failure is an
/// InputError.
class Data {
 public:
  /// With `is_strict`, a key that the format does not know is an error.
  /// `input` is the model's shape, if it has one. Files are read only for what the config leaves
  /// unsaid of a sample's shape. `workers` is 0 if their number is not known.
  Data(Options options, const DataRegistry& registry, const Shape& input, Labels::Kind labels,
       std::size_t workers = 0, bool is_strict = true, DataUse use = {});

  const Shape& sample_shape() const { return preparation_->shape(); }
  /// Columns of numbers alone also fit any shape of as many values, as pixels in a row do.
  void check_fits(const Shape& input) const;
  const Preparation& preparation() const { return *preparation_; }
  /// Null if the samples have no named columns.
  const Columns* columns() const { return records() != nullptr ? records()->columns() : nullptr; }
  /// Null if the format cannot be read a sample at a time.
  RecordSource* records() const { return dynamic_cast<RecordSource*>(source_.get()); }
  bool has_eval() const { return source_->has_eval(); }

  /// Writes into the config what it leaves to the training files, such as the class names and the
  /// means. All below need it first. `classes` are the model's, if they are known.
  void survey(int classes = 0);
  LabelScale label_scale() const { return LabelScale::read(options_); }
  /// Checks the class names against the model, and from then on every label.
  void expect_classes(int classes);
  std::size_t train_samples();
  /// Those of each part of the cut, where one count tells them; otherwise empty.
  std::vector<std::uint64_t> part_lengths(const DataCut& cut);
  bool streams(Split split) const { return streams(*source_, split); }
  /// Roughly what a task holds of a split. Unset but for records whose files are here.
  std::optional<std::size_t> held_bytes(Split split) const;

  /// As they are stored, before the preparation.
  Dataset load(Split split) const { return load(*source_, split); }
  /// How a job's workers share the training samples out. Its epochs are left unset.
  DataCut cut(std::uint64_t seed) const;
  /// It changes when the training files do, as far as their names and sizes tell, or when
  /// workers would order them otherwise under the same cut.
  std::uint64_t fingerprint() const;
  /// Of their sizes and of some of their bytes, whatever their names. 0 if they are not all here.
  std::uint64_t content_hash() const;
  /// Under `on_error: skip`, it gives the bad rows of the training and of the evaluation files, as
  /// far as this process has read them. It may be used on any thread. Otherwise it is empty.
  std::function<std::array<std::uint64_t, 2>()> bad_row_counter();
  /// Under `by_worker`, the files of this one.
  std::string describe_files(std::size_t worker) const;
  /// Those on this host that `{worker}` gives to ranks past the job's last, and to no other.
  std::vector<std::string> unread_files() const;
  /// False on a host that lacks some of the training files.
  bool sees_all_files() const;
  /// `batch_size` is what one step takes, on all of the worker's devices.
  std::unique_ptr<Feed> feed(std::size_t rank, std::uint64_t seed, std::size_t batch_size) const;
  /// With `keep`, a split that does not stream is read now, and only once.
  Scan scan(Split split, bool keep) const;
  /// Reads what a job would, short of a whole stream, and warns of what is suspect.
  void check() const;

  /// The keys that a model file keeps, so that it reads new data as it did the old.
  static const std::vector<std::string>& preprocessing_keys();
  std::string preprocessing_json(std::string_view left_out = {}) const;
  /// Whether the releases that know only formats 1 and 2 of a model file would misread that.
  bool needs_model_format_3() const;

 private:
  /// Records that would take more memory than this are streamed.
  static constexpr double kMostToLoad = 256 << 20;

  std::uint64_t window() const;
  static const char* key_of(Split split) { return split == Split::kTrain ? "train" : "eval"; }
  std::unique_ptr<DataSource> make_source(std::optional<std::size_t> worker = {}) const;
  void settle_source();
  void settle_columns();
  Shape find_stored_shape(const Shape& input);
  bool streams(DataSource& source, Split split) const;
  Dataset load(DataSource& source, Split split) const;
  // In survey.cpp.
  void settle_divisor();
  void settle_class_names(int classes);
  std::vector<std::string> find_class_names();
  void settle_label_scale();
  void settle_statistics();
  Statistics measure_statistics();
  /// Visits some training samples with their labels, scaled but not normalised, until it says no.
  void sample(bool with_labels, const std::function<bool(const float*, std::int32_t)>& visit) const;

  mutable Options options_;
  DataFactory factory_;
  Reading reading_;
  DataUse use_;
  bool has_divisor_;  ///< In the config, as against by default.
  bool has_normalization_;
  bool by_worker_ = false;
  std::optional<bool> streams_;  ///< Unset for `auto`.
  std::optional<std::size_t> shuffle_buffer_;
  std::optional<std::size_t> train_samples_;
  std::vector<std::uint64_t> workers_samples_;  ///< Under `by_worker`, if they were counted.
  std::unique_ptr<DataSource> source_;
  std::optional<Preparation> preparation_;
  int classes_ = 0;
};

}  // namespace easgd
