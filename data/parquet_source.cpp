#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "data/column_kinds.h"
#include "data/sources.h"
#include "easgd/base/file.h"
#include "easgd/base/modules.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"

namespace easgd {
namespace {

using FieldKind = ParquetField::Kind;

std::unique_ptr<ParquetFile> open_parquet(const std::string& path) {
  return arrow_module("Parquet").open_parquet(open_file(path), path, is_url(path));
}

std::vector<std::string> names_of(const ParquetFile& file) {
  std::vector<std::string> names;
  for (const ParquetField& field : file.fields()) names.push_back(field.name);
  return names;
}

[[noreturn]] void fail_for_type(const std::string& path, const ParquetField& field) {
  throw InputError(
      fmt::format("{}: the column {} is a {:.200}, and only numbers, text and lists of them can be "
                  "read; flatten "
                  "it, or leave it out of data.numeric and data.categorical",
                  path, in_quotes(field.name), printable(field.type)));
}

/// A row is decoded only when it is asked for, so counting and skipping cost next to nothing.
class ParquetReader final : public RecordReader {
 public:
  ParquetReader(const std::string& path, const Columns& columns, const Reading& reading,
                std::vector<NameMatcher::Wanted> wanted)
      : path_(path),
        columns_(columns),
        file_(open_parquet(path)),
        rows_(file_->rows()),
        partitions_(partitions_of(path)),
        first_kept_(wanted.size() - reading.kept.size()),
        read_columns_(first_kept_ - (reading.labels == Labels::Kind::kUnread ? 0 : 1)) {
    if (rows_ == 0) return;
    const std::vector<ParquetField>& fields = file_->fields();
    const std::vector<std::size_t> places =
        find_columns(path, std::move(wanted), names_of(*file_), partitions_);
    std::set<std::size_t> distinct(places.begin(), places.end());
    const std::vector<std::size_t> selected(distinct.begin(), distinct.lower_bound(fields.size()));
    for (const std::size_t place : places) {
      if (place >= fields.size()) {
        sources_.push_back({.constant = &partitions_[place - fields.size()].value});
        continue;
      }
      if (fields[place].kind == FieldKind::kUnreadable) fail_for_type(path, fields[place]);
      sources_.push_back(
          {static_cast<std::size_t>(std::ranges::lower_bound(selected, place) - selected.begin()),
           fields[place].kind, fields[place].is_list});
    }
    file_->select(selected);
  }

  bool advance() override { return ++number_ <= rows_; }

  void read(float* sample) override {
    decode();
    columns_.clear(sample);
    for (std::size_t i = 0; i < read_columns_; ++i) {
      const Column& column = columns_.all()[i];
      const Source& source = sources_[i];
      const auto put_each = [&](std::string_view cell) {
        columns_.each_value(column, cell, [&](std::size_t index, std::string_view text) {
          columns_.put_text(column, index, text, sample);
        });
      };
      if (source.constant != nullptr) {
        put_each(*source.constant);
        continue;
      }
      const ParquetValues& values = batch_[source.column];
      const auto [begin, end] = span_of(source);
      if (source.kind == FieldKind::kText && !source.is_list) {
        if (values.is_null[begin] == 0) put_each(values.texts[begin]);
        continue;
      }
      const auto [first, last] = column.kept_of(end - begin);
      for (std::size_t at = begin + first; at < begin + last; ++at) {
        if (values.is_null[at] == 0) put(column, at - begin - first, source, at, sample);
      }
    }
  }

  std::string label() override {
    decode();
    const Source& source = sources_[read_columns_];
    if (source.is_list) {
      if (const auto [begin, end] = span_of(source); end - begin != 1)
        throw InputError(fmt::format("the label has {} values, and not one", end - begin));
    }
    return std::string(without_spaces(text_of(source)));
  }

  std::string kept(std::size_t index) override {
    decode();
    return text_of(sources_[first_kept_ + index]);
  }

  std::string place() const override { return fmt::format("{}: row {}", path_, number_); }

  std::string record() override {
    throw DamagedFile(
        "Parquet is not cut here; have its writer make several files, and set data.split: "
        "by_worker");
  }

  /// Of the present row.
  std::size_t length_of(std::size_t kept) {
    decode();
    const auto [begin, end] = span_of(sources_[first_kept_ + kept]);
    return end - begin;
  }

 private:
  struct Source {
    std::size_t column = 0;  ///< In the batch.
    FieldKind kind = FieldKind::kText;
    bool is_list = false;
    const std::string* constant = nullptr;  ///< Set if the path gives it.
  };

  void decode() {
    if (number_ <= batch_begin_ + batch_rows_) return;
    try {
      std::tie(batch_begin_, batch_rows_) = file_->read(number_ - 1, batch_);
    } catch (const InputError& failure) {
      throw DamagedFile(failure.what());
    }
  }

  std::pair<std::size_t, std::size_t> span_of(const Source& source) const {
    const std::size_t row = number_ - 1 - batch_begin_;
    if (!source.is_list) return {row, row + 1};
    const std::vector<std::int64_t>& bounds = batch_[source.column].bounds;
    return {bounds[2 * row], bounds[2 * row + 1]};
  }

  /// As a CSV file would have it.
  std::string text_at(const Source& source, std::size_t at) const {
    const ParquetValues& values = batch_[source.column];
    if (values.is_null[at] != 0) return {};
    switch (source.kind) {
      case FieldKind::kInteger:
        return std::to_string(values.integers[at]);
      case FieldKind::kUnsigned:
        return std::to_string(static_cast<std::uint64_t>(values.integers[at]));
      case FieldKind::kBoolean:
        return values.integers[at] != 0 ? "true" : "false";
      case FieldKind::kFloat:
        return fmt::format("{}", static_cast<float>(values.numbers[at]));
      case FieldKind::kDouble:
        return fmt::format("{}", values.numbers[at]);
      default:
        return std::string(values.texts[at]);
    }
  }

  std::string text_of(const Source& source) const {
    if (source.constant != nullptr) return *source.constant;
    const auto [begin, end] = span_of(source);
    std::string text;
    for (std::size_t at = begin; at < end; ++at)
      text += at > begin ? columns_.separator() + text_at(source, at) : text_at(source, at);
    return text;
  }

  void put(const Column& column, std::size_t index, const Source& source, std::size_t at,
           float* sample) const {
    const ParquetValues& values = batch_[source.column];
    const bool is_real = source.kind == FieldKind::kFloat || source.kind == FieldKind::kDouble;
    if (is_real && std::isnan(values.numbers[at])) return;
    if (!columns_.has_own_missing()) {
      if (is_real && !column.categorical)
        return columns_.put_number(column, index, values.numbers[at], sample);
      if (source.kind == FieldKind::kInteger && column.categorical)
        return columns_.put_whole_category(column, index, values.integers[at], sample);
      if (source.kind == FieldKind::kInteger)
        return columns_.put_number(column, index, static_cast<double>(values.integers[at]), sample);
    }
    const std::string made = source.kind == FieldKind::kText ? "" : text_at(source, at);
    const std::string_view text = made.empty() ? without_spaces(values.texts[at]) : made;
    if (!columns_.is_missing(text)) columns_.put_text(column, index, text, sample);
  }

  std::string path_;
  const Columns& columns_;
  std::unique_ptr<ParquetFile> file_;
  std::uint64_t rows_;
  std::vector<Partition> partitions_;
  std::size_t first_kept_;
  std::size_t read_columns_;
  std::vector<Source> sources_;  ///< Of the wanted columns.
  std::uint64_t number_ = 0;     ///< Of the present row, from 1.
  std::vector<ParquetValues> batch_;
  std::uint64_t batch_begin_ = 0;
  std::size_t batch_rows_ = 0;
};

class ParquetSource final : public RecordSource {
 public:
  explicit ParquetSource(Options& options)
      : RecordSource(options, std::nullopt),
        label_(options.has("label") ? options.text("label") : ""),
        columns_(options, true) {}

  const Columns* columns() const override { return &columns_; }
  Shape sample_shape() override { return {static_cast<std::int64_t>(columns_.sample_size())}; }
  bool is_unsettled() const override { return columns_.all().empty(); }

  /// Dictionaries and runs can make a file any number of times smaller than its rows.
  double estimate_bytes(Split split) override {
    const std::vector<std::string> paths = files(split);
    const auto size_of = [&](const std::string& path) { return reading_.catalog->size_of(path); };
    const std::string& largest = *std::ranges::max_element(paths, {}, size_of);
    if (!bytes_.contains(split)) {
      bytes_[split] = plain_bytes(split, false) / static_cast<double>(size_of(largest) + 1) *
                      static_cast<double>(open_parquet(largest)->rows() * sizeof(float) *
                                          (columns_.sample_size() + 1));
    }
    return bytes_[split];
  }

  /// Where no column is listed, takes all but the label, by their types.
  void settle(Options& data) override {
    if (!is_unsettled()) return;
    const std::vector<std::string> paths = files(Split::kTrain);
    const auto with_rows = std::ranges::find_if(
        paths, [](const std::string& path) { return open_parquet(path)->rows() > 0; });
    if (with_rows == paths.end()) throw InputError(paths.front() + " has no samples");
    const std::vector<ParquetField> fields = fields_of(*with_rows);
    std::vector<std::string> names;
    for (const ParquetField& field : fields) names.push_back(field.name);
    std::vector<std::string> others = columns_.set_aside();
    if (reads_labels()) {
      std::vector<Partition> partitions = partitions_of(*with_rows);
      find_columns(*with_rows, {{others.emplace_back(data.text("label"))}}, names, partitions);
    }
    const std::vector<bool> is_left_out = picked_by(others, names);
    const std::vector<bool> is_embedded = picked_by(reading_.embedded, names);
    std::vector<std::string> told;
    for (const auto& each : columns_.lists()) told.push_back(each.first);
    const std::vector<bool> has_length = picked_by(told, names);
    std::vector<std::string> numeric;
    std::vector<std::string> categorical;
    std::vector<std::string> lists;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (is_left_out[i] || names[i].starts_with("__index_level_"))
        continue;  // As pandas calls it.
      if (fields[i].kind == FieldKind::kUnreadable) fail_for_type(*with_rows, fields[i]);
      (is_embedded[i] || fields[i].kind == FieldKind::kText ? categorical : numeric)
          .push_back(names[i]);
      if (fields[i].is_list && !has_length[i]) lists.push_back(names[i]);
    }
    if (!lists.empty()) measure_lists(data, paths, lists);
    assign_kinds(data, *with_rows, numeric, categorical);
  }

 private:
  std::unique_ptr<RecordReader> make_reader(const std::string& path) const override {
    if (reads_labels() && label_.empty())
      throw InputError("data.label is missing; name the column to predict");
    return std::make_unique<ParquetReader>(path, columns_, reading_, wanted_names(label_));
  }

  /// With the folders' columns that an embedding reads. A day or an hour is seldom meant as input.
  std::vector<ParquetField> fields_of(const std::string& path) const {
    std::vector<ParquetField> fields = open_parquet(path)->fields();
    for (const Partition& each : partitions_of(path)) {
      if (find_name(each.name, reading_.embedded) &&
          std::ranges::count(fields, each.name, &ParquetField::name) == 0)
        fields.push_back({each.name, FieldKind::kText});
    }
    return fields;
  }

  /// It reads those columns of every training file.
  void measure_lists(Options& data, const std::vector<std::string>& paths,
                     const std::vector<std::string>& names) const {
    Reading reading{.labels = Labels::Kind::kUnread, .kept = names};
    std::vector<NameMatcher::Wanted> wanted;
    for (const std::string& name : names) wanted.push_back({name});
    std::vector<std::size_t> longest(names.size(), 1);
    for (const std::string& path : paths) {
      for (ParquetReader reader(path, columns_, reading, wanted); reader.advance();) {
        for (std::size_t i = 0; i < names.size(); ++i)
          longest[i] = std::max(longest[i], reader.length_of(i));
      }
    }
    std::vector<std::string> entries;
    for (const auto& [name, length] : columns_.lists())
      entries.push_back(fmt::format("{}: {}", config::json_text(name), length));
    for (std::size_t i = 0; i < names.size(); ++i)
      entries.push_back(fmt::format("{}: {}", config::json_text(names[i]), longest[i]));
    config::assign(data, "lists={" + join(entries) + "}");
  }

  std::string label_;
  Columns columns_;
  std::map<Split, double> bytes_;
};

}  // namespace

std::unique_ptr<DataSource> make_parquet_source(Options& options) {
  return std::make_unique<ParquetSource>(options);
}

}  // namespace easgd
