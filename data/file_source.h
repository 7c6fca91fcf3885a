#pragma once

#include <functional>
#include <optional>

#include "data/bad_rows.h"
#include "data/catalog.h"
#include "data/labels.h"
#include "easgd/data.h"

namespace easgd {

/// What is wanted of a source's files.
struct Reading {
  Labels::Kind labels = Labels::Kind::kClasses;
  Shape image_shape;                  ///< To decode images to; empty to keep the first one's.
  std::size_t workers = 0;            ///< 0 if that is not known.
  std::optional<std::size_t> worker;  ///< Set to train on only this worker's files.
  std::vector<std::string> kept;      ///< Columns to give as they are, beside the sample.
  std::vector<std::string> embedded;  ///< Columns that the model reads as ids.
  std::shared_ptr<Catalog> catalog = std::make_shared<Catalog>();
  std::shared_ptr<BadRows> bad_rows;  ///< Null if a bad record is an error.
};

/// A built-in source, whose `train` and `eval` are files, folders or globs, or lists of them. Its
/// errors name the file. Making one reads the config alone; after that it may move to another
/// thread.
class FileSource : public DataSource {
 public:
  void want(const Reading& reading);
  /// In a fixed order. There is at least one.
  virtual std::vector<std::string> files(Split split) const;
  /// What the training patterns with `{worker}` match on this host, with any number in its place.
  std::vector<std::string> files_of_any_rank() const;
  /// The shape of its samples, from as little reading as will do.
  virtual Shape sample_shape() = 0;
  /// Writes into the config those of its own keys that depend on the training files.
  virtual void settle(Options& /*data*/) {}
  /// Whether it has to, before it can tell the shape.
  virtual bool is_unsettled() const { return false; }
  /// Whether its pixels may be stored as floats, and so be scaled already.
  virtual bool may_hold_float_pixels() const { return false; }

  bool has_eval() const override { return !eval_.empty(); }
  const Labels& labels() const { return labels_; }
  float scale() const { return scale_; }

 protected:
  FileSource(Options& options, std::optional<double> divisor);

  /// Adds the files that one match stands for. It `is_named` if no glob found it.
  virtual void expand(const FileEntry& match, bool is_named, std::vector<std::string>& paths) const;
  /// What the patterns match, before they are dealt out to workers.
  std::vector<std::string> matches(Split split) const {
    return matches(split == Split::kTrain ? train_ : eval_, split);
  }
  std::vector<std::string> matches(const std::vector<std::string>& patterns, Split split) const;
  /// This worker's, if it is to have only those.
  std::vector<std::string> own_share(std::vector<std::string> all, Split split) const;
  bool reads_labels() const { return labels_.kind != Labels::Kind::kUnread; }

  Reading reading_;
  Labels labels_;
  std::vector<std::string> train_;
  std::vector<std::string> eval_;
  float scale_ = 1;

 private:
  void add_matches(const std::string& marked, const std::string& worker,
                   std::vector<std::string>& paths) const;
};

/// One whose files are each read whole.
class ArraySource : public FileSource {
 public:
  Shape sample_shape() override { return outline_of(files(Split::kTrain).front()).sample_shape; }
  Outline outline() override;
  Dataset load(Split split) override;

 protected:
  using FileSource::FileSource;

  /// Reads `train_labels` and `eval_labels`, whose defaults are what `beside` makes of the paths.
  void read_label_paths(Options& options, std::optional<std::string> (*beside)(std::string));
  /// The file of labels that goes with one of samples.
  std::string labels_of(const std::string& path, Split split) const;
  /// `values` are what a file of `samples` has for their labels.
  std::vector<std::int32_t> to_labels(const std::string& path, const std::vector<float>& values,
                                      std::size_t samples) const;

  virtual Outline outline_of(const std::string& path) = 0;
  virtual Dataset read(const std::string& path, Split split) = 0;

 private:
  std::vector<std::string> train_labels_;
  std::vector<std::string> eval_labels_;
  mutable std::map<Split, std::map<std::string, std::string>> labels_by_samples_;
};

/// Whether a pattern has the mark that stands for a worker's index.
bool names_a_worker(const std::string& pattern);
std::string for_worker(std::string pattern, const std::string& worker);

}  // namespace easgd
