#pragma once

#include "data/columns.h"
#include "data/file_source.h"

namespace easgd {

/// The records of one file, in order. Only `advance` names the place in its errors.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  /// Goes to the next record, without decoding it. False at the end.
  virtual bool advance() = 0;
  virtual void read(float* sample) = 0;
  virtual std::string label() = 0;
  /// Such as "clicks.csv:12".
  virtual std::string place() const = 0;
  /// The text of one of `Reading::kept`.
  virtual std::string kept(std::size_t /*index*/) {
    throw InputError("--keep needs a format with named columns");
  }

  /// A file of this format is the header, and then any of its records.
  virtual std::string header() { return {}; }
  virtual std::string record() = 0;
};

/// A source that can be read a sample at a time, and whose labels are text.
class RecordSource : public FileSource {
 public:
  /// Under `on_error: skip`, it gives only the sound records.
  std::unique_ptr<RecordReader> open(const std::string& path) const;
  /// Null if its samples are images.
  virtual const Columns* columns() const { return nullptr; }
  /// Roughly what a split would take in memory.
  virtual double estimate_bytes(Split split);
  /// Throws for what no single record shows to be wrong.
  virtual void check(Split /*split*/) const {}
  virtual bool has_one_record_a_file() const { return false; }

  /// Decodes the reader's record, before `scale`, and gives its label.
  std::int32_t take(RecordReader& reader, float* sample) const;
  /// Calls `visit` at each record until it says no. Its errors gain the place.
  void each_record(const std::vector<std::string>& paths,
                   const std::function<bool(RecordReader&)>& visit) const;

  Outline outline() override;
  Dataset load(Split split) override;

 protected:
  using FileSource::FileSource;

  virtual std::unique_ptr<RecordReader> make_reader(const std::string& path) const = 0;
  /// Like `each_record`, with the format's own readers, and whatever the records hold.
  void each_raw_record(const std::vector<std::string>& paths,
                       const std::function<bool(RecordReader&)>& visit) const;
  /// The columns that are read, in the sample's order; then the label, if it is; then the kept.
  std::vector<NameMatcher::Wanted> wanted_names(const std::string& label) const;
  /// Roughly what the files would take once they are decompressed.
  double plain_bytes(Split split, bool are_packed) const;
};

/// Gives an InputError from `action` the reader's place.
template <class Action>
auto at_record(const RecordReader& reader, const Action& action) {
  try {
    return action();
  } catch (const DamagedFile&) {
    throw;
  } catch (const InputError& failure) {
    throw InputError(reader.place() + ": " + failure.what());
  }
}

}  // namespace easgd
