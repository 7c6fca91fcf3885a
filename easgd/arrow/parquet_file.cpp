#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <mutex>

#include "easgd/arrow/parts.h"

namespace easgd::on_arrow {
namespace {

using Kind = ParquetField::Kind;

/// Lends one of our files to Arrow, through which no exception may pass.
class LentFile final : public arrow::io::RandomAccessFile {
 public:
  explicit LentFile(std::unique_ptr<RandomFile> file) : file_(std::move(file)) {}

  void rethrow() {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
  }

  using RandomAccessFile::ReadAt;
  arrow::Result<std::int64_t> ReadAt(std::int64_t offset, std::int64_t count, bool may_be_short,
                                     void* out) override {
    try {
      const auto got = static_cast<std::int64_t>(file_->read(offset, out, count));
      if (got < count && !may_be_short) return arrow::Status::IOError("it is cut short");
      return got;
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
      return arrow::Status::IOError("it cannot be read");
    }
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(std::int64_t offset, std::int64_t count,
                                                       bool may_be_short) override {
    ARROW_ASSIGN_OR_RAISE(auto buffer, arrow::AllocateResizableBuffer(count));
    ARROW_ASSIGN_OR_RAISE(count, ReadAt(offset, count, may_be_short, buffer->mutable_data()));
    ARROW_RETURN_NOT_OK(buffer->Resize(count));
    return buffer;
  }
  arrow::Result<std::int64_t> Read(std::int64_t count, void* out) override {
    ARROW_ASSIGN_OR_RAISE(count, ReadAt(position_, count, true, out));
    position_ += count;
    return count;
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(std::int64_t count) override {
    ARROW_ASSIGN_OR_RAISE(auto buffer, ReadAt(position_, count, true));
    position_ += buffer->size();
    return buffer;
  }
  arrow::Status Seek(std::int64_t position) override {
    position_ = position;
    return {};
  }
  arrow::Result<std::int64_t> Tell() const override { return position_; }
  arrow::Result<std::int64_t> GetSize() override {
    return static_cast<std::int64_t>(file_->size());
  }
  arrow::Status Close() override { return {}; }
  bool closed() const override { return false; }

 private:
  std::unique_ptr<RandomFile> file_;
  std::int64_t position_ = 0;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

bool is_list(const arrow::DataType& type) {
  return type.id() == arrow::Type::LIST || type.id() == arrow::Type::LARGE_LIST ||
         type.id() == arrow::Type::FIXED_SIZE_LIST;
}

Kind kind_of(const arrow::DataType& type) {
  const arrow::Type::type id = type.id();
  if (id == arrow::Type::DICTIONARY)
    return kind_of(*static_cast<const arrow::DictionaryType&>(type).value_type());
  if (id == arrow::Type::BOOL) return Kind::kBoolean;
  if (id == arrow::Type::UINT64) return Kind::kUnsigned;
  if (arrow::is_integer(id) || id == arrow::Type::DURATION || id == arrow::Type::NA)
    return Kind::kInteger;
  if (id == arrow::Type::FLOAT) return Kind::kFloat;
  if (arrow::is_floating(id) || arrow::is_decimal(id)) return Kind::kDouble;
  return arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) ||
                 arrow::is_temporal(id) || id == arrow::Type::FIXED_SIZE_BINARY
             ? Kind::kText
             : Kind::kUnreadable;
}

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

class Reader final : public ParquetFile {
 public:
  Reader(std::unique_ptr<RandomFile> file, std::string path, bool is_remote)
      : file_(std::make_shared<LentFile>(std::move(file))),
        path_(std::move(path)),
        is_remote_(is_remote) {
    open(1, false);
    for (const parquet::arrow::SchemaField& each : reader_->manifest().schema_fields) {
      const arrow::DataType& type = *each.field->type();
      fields_.push_back({each.field->name(), kind_of(is_list(type) ? *type.field(0)->type() : type),
                         is_list(type), type.ToString()});
    }
  }

  const std::vector<ParquetField>& fields() const override { return fields_; }
  std::uint64_t rows() const override { return metadata_->num_rows(); }

  void select(std::span<const std::size_t> fields) override {
    constexpr std::int64_t kBatchValues = 1 << 17;
    constexpr std::int64_t kMostBuffered = std::int64_t{128} << 20U;
    selected_.assign(fields.begin(), fields.end());
    for (const std::size_t field : fields)
      add_leaves(reader_->manifest().schema_fields[field], leaves_);
    std::int64_t values = 1;
    std::int64_t largest_group = 0;
    guarded([&] {
      for (int group = 0; group < metadata_->num_row_groups(); ++group) {
        const auto facts = metadata_->RowGroup(group);
        std::int64_t bytes = 0;
        for (const int leaf : leaves_) {
          const auto chunk = facts->ColumnChunk(leaf);
          values += std::max(chunk->num_values(), chunk->total_uncompressed_size() / 8);
          bytes += chunk->total_compressed_size();
        }
        largest_group = std::max(largest_group, bytes);
      }
    });
    const std::int64_t a_row = values / std::max<std::int64_t>(metadata_->num_rows(), 1) + 1;
    open(std::clamp<std::int64_t>(kBatchValues / a_row, 16, 4096),
         is_remote_ && largest_group <= kMostBuffered);
  }

  std::pair<std::uint64_t, std::size_t> read(std::uint64_t row,
                                             std::vector<ParquetValues>& columns) override {
    if (selected_.empty()) return {row, rows() - row};
    std::shared_ptr<arrow::RecordBatch> batch;
    guarded([&] {
      if (row >= group_end_) enter_group_of(row);
      while (next_row_ <= row) {
        check(batches_->ReadNext(&batch));
        if (!batch) check(arrow::Status::Invalid("it has fewer rows than it claims"));
        next_row_ += batch->num_rows();
      }
    });
    check(batch->Validate());
    arrays_.clear();
    columns.resize(selected_.size());
    for (std::size_t i = 0; i < selected_.size(); ++i)
      convert(batch->column(static_cast<int>(i)), fields_[selected_[i]], columns[i]);
    return {next_row_ - batch->num_rows(), batch->num_rows()};
  }

 private:
  void check(const arrow::Status& status) const {
    if (status.ok()) return;
    file_->rethrow();
    throw InputError(path_ + " cannot be read as Parquet: " + status.message().substr(0, 300));
  }

  template <class T>
  T value_of(arrow::Result<T> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  template <class Action>
  void guarded(const Action& action) const {
    try {
      action();
    } catch (const parquet::ParquetException& failure) {
      check(arrow::Status::Invalid(failure.what()));
    }
  }

  void open(std::int64_t batch_rows, bool buffers_groups) {
    parquet::ReaderProperties properties;
    properties.enable_buffered_stream();
    properties.set_buffer_size(is_remote_ ? 1 << 20 : 1 << 14);
    properties.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties for_arrow(false);
    for_arrow.set_batch_size(batch_rows);
    for_arrow.set_pre_buffer(buffers_groups);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, properties, metadata_));
    reader_ = value_of(builder.properties(for_arrow)->Build());
    metadata_ = reader_->parquet_reader()->metadata();
  }

  /// The groups before it are never read.
  void enter_group_of(std::uint64_t row) {
    while (row >= group_end_) {
      if (++group_ == metadata_->num_row_groups())
        check(arrow::Status::Invalid("it has fewer rows than it claims"));
      next_row_ = group_end_;
      group_end_ += metadata_->RowGroup(group_)->num_rows();
    }
    batches_ = value_of(reader_->GetRecordBatchReader({group_}, leaves_));
  }

  template <class Array>
  const Array& as(std::shared_ptr<arrow::Array> array,
                  const std::shared_ptr<arrow::DataType>& type) {
    if (array->type_id() != type->id())
      array = value_of(arrow::compute::Cast(*array, type, arrow::compute::CastOptions::Unsafe()));
    return static_cast<const Array&>(*arrays_.emplace_back(std::move(array)));
  }

  void convert(std::shared_ptr<arrow::Array> array, const ParquetField& field, ParquetValues& out) {
    out.bounds.clear();
    if (field.is_list) {
      const auto& lists = as<arrow::ListArray>(array, arrow::list(array->type()->field(0)));
      for (std::int64_t row = 0; row < lists.length(); ++row) {
        out.bounds.push_back(lists.value_offset(row));
        out.bounds.push_back(lists.value_offset(lists.IsNull(row) ? row : row + 1));
      }
      array = lists.values();
    }
    const auto note_nulls = [&](const arrow::Array& values) {
      out.is_null.assign(values.length(), 0);
      if (values.null_count() == 0) return;
      for (std::int64_t i = 0; i < values.length(); ++i) out.is_null[i] = values.IsNull(i) ? 1 : 0;
    };
    if (field.kind == Kind::kText) {
      if (array->type_id() == arrow::Type::TIMESTAMP) {  // In UTC, which needs no table of zones.
        const auto unit = static_cast<const arrow::TimestampType&>(*array->type()).unit();
        array = value_of(array->View(arrow::timestamp(unit)));
      }
      const bool is_utf8 =
          array->type_id() == arrow::Type::STRING || arrow::is_temporal(array->type_id());
      const auto& texts = as<arrow::BinaryArray>(array, is_utf8 ? arrow::utf8() : arrow::binary());
      out.texts.resize(texts.length());
      for (std::int64_t i = 0; i < texts.length(); ++i) out.texts[i] = texts.GetView(i);
      note_nulls(texts);
    } else if (field.kind == Kind::kFloat || field.kind == Kind::kDouble) {
      const auto& numbers = as<arrow::DoubleArray>(array, arrow::float64());
      out.numbers = numbers.raw_values();
      note_nulls(numbers);
    } else {
      const auto& integers = as<arrow::Int64Array>(array, arrow::int64());
      out.integers = integers.raw_values();
      note_nulls(integers);
    }
  }

  std::shared_ptr<LentFile> file_;
  std::string path_;
  bool is_remote_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::vector<ParquetField> fields_;
  std::vector<std::size_t> selected_;
  std::vector<int> leaves_;
  int group_ = -1;
  std::uint64_t group_end_ = 0;
  std::uint64_t next_row_ = 0;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::vector<std::shared_ptr<arrow::Array>> arrays_;  ///< That the last values point into.
};

}  // namespace

std::unique_ptr<ParquetFile> open_parquet(std::unique_ptr<RandomFile> file, const std::string& path,
                                          bool is_remote) {
  return std::make_unique<Reader>(std::move(file), path, is_remote);
}

}  // namespace easgd::on_arrow
