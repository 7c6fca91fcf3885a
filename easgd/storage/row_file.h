#pragma once

// A checkpoint keeps its server tables in a chain of these files: one with every record, and then
// those with the records that changed since the one before.
//
// Format 1 is "EASGDROW", the format, each section's records by rising key, an index in JSON, its
// length, and an XXH64 of all before that. The three numbers are little-endian and of 8 bytes.

#include <deque>

#include "easgd/base/file.h"
#include "easgd/tables/server_table.h"

namespace easgd {

class Checksum;

/// Every failure is an Error.
class RowFileWriter {
 public:
  RowFileWriter(const std::string& path, std::vector<tables::ServerTable> specs);
  RowFileWriter(const RowFileWriter&) = delete;
  RowFileWriter& operator=(const RowFileWriter&) = delete;
  ~RowFileWriter();

  /// Sections come in order.
  void add(std::uint32_t section, tables::Records records);
  /// No record is of a later step than this.
  void commit(std::uint64_t step);

 private:
  void append(std::string_view bytes);

  FileWriter file_;
  std::vector<tables::ServerTable> specs_;
  std::vector<std::uint64_t> counts_;
  std::unique_ptr<Checksum> checksum_;
};

/// It keeps none of the file resident. Every failure is an InputError.
class RowFile {
 public:
  explicit RowFile(const std::string& path);

  /// With their names, widths, slots' names and expiry.
  const std::vector<tables::ServerTable>& tables() const { return specs_; }
  std::uint64_t step() const { return step_; }
  /// Reads all of it.
  void verify() const;

  std::size_t count(std::uint32_t section) const { return sections_[section].size(); }
  /// Copies some of a section's records, from the `first` on, into `buffer`. None at its end.
  tables::Records read(std::uint32_t section, std::size_t first, std::string& buffer,
                       std::size_t most = SIZE_MAX) const;

 private:
  std::string path_;
  MappedFile file_;
  std::vector<tables::ServerTable> specs_;
  std::vector<tables::Records> sections_;
  std::uint64_t step_ = 0;
};

/// Visits the newest record of each of a table's rows in a chain, by rising key, but for those
/// that have expired.
void scan_chain(const std::deque<RowFile>& chain, std::size_t table,
                const tables::RecordVisitor& visit);

}  // namespace easgd
