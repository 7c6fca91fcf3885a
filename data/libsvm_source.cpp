// LIBSVM's text: a label, then `INDEX:VALUE` for each feature that is not zero. A sample is a dense
// vector, or if the config lists columns, the lists `index` and `value`.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "data/column_kinds.h"
#include "data/csv_rows.h"
#include "data/numbers.h"
#include "data/sources.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

constexpr std::int64_t kMostDenseFeatures = 1 << 22;

struct DenseLayout {
  std::int64_t features = 0;
  std::int64_t first_index = 1;
};

class LibsvmReader final : public RecordReader {
 public:
  struct Entry {
    std::int64_t index;
    double value;
  };

  /// `places` are those of the columns among `index`, `value` and `qid`.
  LibsvmReader(const std::string& path, DenseLayout dense, const Columns& columns,
               std::vector<std::size_t> places, bool is_predicting)
      : rows_(path, "", CsvRows::kBlanks),
        dense_(dense),
        columns_(columns),
        places_(std::move(places)),
        is_predicting_(is_predicting) {}

  bool advance() override {
    while (rows_.advance()) {
      if (!rows_.cells().front().starts_with('#')) return true;
    }
    return false;
  }

  const std::vector<Entry>& entries() {
    entries_.clear();
    query_ = {};
    for (std::string_view cell : std::span(rows_.cells()).subspan(has_label() ? 1 : 0)) {
      const bool is_last = cell.find('#') != std::string_view::npos;
      cell = cell.substr(0, cell.find('#'));
      if (cell.starts_with("qid:")) {
        query_ = cell.substr(4);
      } else if (!cell.empty()) {
        const std::size_t colon = cell.find(':');
        const auto index = parse_integer(cell.substr(0, colon));
        const auto value = parse_number(cell.substr(colon + 1));
        if (colon == std::string_view::npos || index.value_or(-1) < 0 || !value ||
            std::abs(*value) > FLT_MAX)
          throw InputError(in_quotes(cell) + " is not INDEX:VALUE, as LIBSVM's format has them");
        entries_.push_back({*index, *value});
      }
      if (is_last) break;
    }
    return entries_;
  }

  void read(float* sample) override {
    entries();
    if (!columns_.all().empty()) return read_lists(sample);
    std::fill_n(sample, dense_.features, 0.0F);
    for (const auto [index, value] : entries_) {
      if (index < dense_.first_index)
        throw InputError("there is a feature 0; set data.zero_based: true");
      if (index - dense_.first_index < dense_.features) {
        sample[index - dense_.first_index] = static_cast<float>(value);
      } else if (is_predicting_) {
        log::warning_once("features beyond those that the model was trained on are left out");
      } else {
        throw InputError(
            fmt::format("feature {} is beyond the {} of data.features", index, dense_.features));
      }
    }
  }

  std::string label() override {
    const std::string_view text = has_label() ? rows_.cells().front() : "";
    if (text.find(',') != std::string_view::npos)
      throw InputError(fmt::format("{} is several labels, and a sample has one", in_quotes(text)));
    return std::string(text);
  }

  std::string kept(std::size_t /*index*/) override {
    entries();
    return std::string(query_);
  }

  std::string place() const override { return rows_.place(); }
  std::string record() override { return fmt::format("{}\n", fmt::join(rows_.cells(), " ")); }

 private:
  bool has_label() const { return rows_.cells().front().find(':') == std::string_view::npos; }

  void read_lists(float* sample) const {
    columns_.clear(sample);
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const Column& column = columns_.all()[i];
      if (places_[i] == 2) {
        if (!query_.empty()) columns_.put_text(column, 0, query_, sample);
        continue;
      }
      const auto [first, end] = column.kept_of(entries_.size());
      for (std::size_t at = first; at < end; ++at) {
        const auto [index, value] = entries_[at];
        if (column.categorical) {
          columns_.put_whole_category(column, at - first, index, sample);
        } else {
          columns_.put_number(column, at - first,
                              places_[i] == 0 ? static_cast<double>(index) : value, sample);
        }
      }
    }
  }

  CsvRows rows_;
  DenseLayout dense_;
  const Columns& columns_;
  std::vector<std::size_t> places_;
  bool is_predicting_;
  std::vector<Entry> entries_;
  std::string_view query_;
};

class LibsvmSource final : public RecordSource {
 public:
  explicit LibsvmSource(Options& options) : RecordSource(options, std::nullopt), columns_(options) {
    options.has("label");  // It is always first.
    if (options.has("features"))
      dense_.features = options.integer("features", {1, kMostDenseFeatures});
    if (options.has("zero_based")) dense_.first_index = options.flag("zero_based", false) ? 0 : 1;
    if (!columns_.all().empty() &&
        (columns_.all().front().name != "index" || !columns_.all().front().categorical)) {
      options.fail("",
                   "for LIBSVM, list no columns, or write categorical: [index], lists: {index: N} "
                   "and id_weights: {index: value}");
    }
  }

  const Columns* columns() const override { return columns_.all().empty() ? nullptr : &columns_; }
  bool is_unsettled() const override { return columns_.all().empty() && dense_.features == 0; }
  Shape sample_shape() override {
    if (columns() != nullptr) return {static_cast<std::int64_t>(columns_.sample_size())};
    return element_count(reading_.image_shape) == static_cast<std::size_t>(dense_.features) &&
                   !reading_.image_shape.empty()
               ? reading_.image_shape
               : Shape{dense_.features};
  }

  double estimate_bytes(Split split) override {
    constexpr std::size_t kRows = 100;
    double rows = 0;
    double bytes = 1;
    each_raw_record(files(split), [&](RecordReader& reader) {
      bytes += static_cast<double>(reader.record().size());
      return ++rows < kRows;
    });
    return plain_bytes(split, false) / bytes * rows *
           static_cast<double>(element_count(sample_shape()) * sizeof(float));
  }

  /// As scikit-learn does, it takes the indices to start at 1 unless there is a 0.
  void settle(Options& data) override {
    if (!is_unsettled()) return;
    std::int64_t least = dense_.first_index;
    std::int64_t most = 0;
    for (const Split split : {Split::kTrain, Split::kEval}) {
      each_raw_record(files(split), [&](RecordReader& reader) {
        try {
          for (const auto [index, value] : static_cast<LibsvmReader&>(reader).entries()) {
            least = std::min(least, index);
            most = std::max(most, index);
          }
        } catch (const InputError&) {
          if (!reading_.bad_rows) throw;
        }
        return true;
      });
    }
    if (most - least >= kMostDenseFeatures) {
      throw InputError(
          fmt::format("feature {} is too far for a dense sample; read the features as a list, with "
                      "categorical: "
                      "[index], lists: {{index: N}} and id_weights: {{index: value}}",
                      most));
    }
    const std::int64_t told = reading_.image_shape.empty()
                                  ? 1
                                  : static_cast<std::int64_t>(element_count(reading_.image_shape));
    config::assign(data, fmt::format("features={}", std::max(most - least + 1, told)));
    if (!data.has("zero_based")) config::assign(data, fmt::format("zero_based={}", least == 0));
  }

 private:
  std::unique_ptr<RecordReader> make_reader(const std::string& path) const override {
    std::vector<Partition> none;
    for (const std::string& name : reading_.kept) find_columns(path, {{name}}, {"qid"}, none);
    return std::make_unique<LibsvmReader>(
        path, dense_, columns_,
        find_columns(path, columns_.wanted(reads_labels()), {"index", "value", "qid"}, none),
        !reads_labels());
  }

  Columns columns_;
  DenseLayout dense_;
};

}  // namespace

std::unique_ptr<DataSource> make_libsvm_source(Options& options) {
  return std::make_unique<LibsvmSource>(options);
}

}  // namespace easgd
