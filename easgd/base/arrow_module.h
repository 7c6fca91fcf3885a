#pragma once

// What `libeasgd_arrow.so` offers: object stores and Parquet, through Apache Arrow. It is loaded
// only by a process that needs either.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "easgd/base/random_file.h"
#include "easgd/error.h"

namespace easgd {

/// A store has not answered, or has refused. It says nothing of whether a file exists or is sound,
/// and so is no InputError.
class StoreFailure : public Error {
 public:
  using Error::Error;
};

/// Paths are URLs. Each call is one attempt, and may throw StoreFailure.
class ObjectStores {
 public:
  virtual ~ObjectStores() = default;
  virtual std::optional<FileEntry> stat(const std::string& url) = 0;
  /// Empty if there is no such folder.
  virtual std::vector<FileEntry> list(const std::string& url, bool recursive) = 0;
  /// Null if there is no such file.
  virtual std::unique_ptr<RandomFile> open(const std::string& url) = 0;
  /// Readers see the old object or all of the new. `before_commit` may throw to keep the old.
  virtual void put(const std::string& url, RandomFile& content,
                   const std::function<void()>& before_commit) = 0;
  /// A file, or a folder with all that it holds, or nothing.
  virtual void remove(const std::string& url) = 0;
};

struct ParquetField {
  /// Dates and times are text. A boolean is an integer.
  enum class Kind { kInteger, kUnsigned, kBoolean, kFloat, kDouble, kText, kUnreadable };

  std::string name;
  Kind kind = Kind::kUnreadable;
  bool is_list = false;
  std::string type;  ///< Arrow's name for it.
};

/// One column of a batch of rows. The field's kind says which of the arrays holds its values.
struct ParquetValues {
  std::vector<std::int64_t> bounds;  ///< Of each row's values, as two numbers; only for lists.
  std::vector<std::uint8_t> is_null;
  const std::int64_t* integers = nullptr;
  const double* numbers = nullptr;
  std::vector<std::string_view> texts;
};

/// Every failure is an InputError, or what its RandomFile throws.
class ParquetFile {
 public:
  virtual ~ParquetFile() = default;
  virtual const std::vector<ParquetField>& fields() const = 0;
  virtual std::uint64_t rows() const = 0;
  /// Chooses the fields that `read` gives, before its first call.
  virtual void select(std::span<const std::size_t> fields) = 0;
  /// Decodes some rows from `row` on, which must not lie before the last batch, and gives the first
  /// of them and their number. The values last until the next call.
  virtual std::pair<std::uint64_t, std::size_t> read(std::uint64_t row,
                                                     std::vector<ParquetValues>& columns) = 0;
};

class ArrowModule {
 public:
  virtual ~ArrowModule() = default;
  virtual ObjectStores& stores() = 0;
  /// `path` names it in errors. A file that `is_remote` is read in fewer, larger pieces.
  virtual std::unique_ptr<ParquetFile> open_parquet(std::unique_ptr<RandomFile> file,
                                                    const std::string& path, bool is_remote) = 0;
};

inline constexpr int kArrowModuleVersion = 1;

}  // namespace easgd

/// Null for another version.
extern "C" easgd::ArrowModule* easgd_arrow_module(int version);
