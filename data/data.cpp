#include "data/data.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "data/formats.h"
#include "data/samples.h"
#include "easgd/base/config_reading.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/variables/placement.h"

namespace easgd {

Data::Data(Options options, const DataRegistry& registry, const Shape& input, Labels::Kind labels,
           std::size_t workers, bool is_strict, DataUse use)
    : options_(std::move(options)),
      reading_{.labels = labels, .workers = workers, .kept = use.kept, .embedded = use.embedded},
      use_(std::move(use)),
      has_divisor_(options_.has("divide_by")),
      has_normalization_(options_.has("normalize")) {
  const bool guesses = !options_.has("format") && options_.has("train");
  const std::vector<std::string> paths =
      guesses ? options_.paths("train") : std::vector<std::string>();
  std::optional<std::string> guess;
  if (!paths.empty()) {
    guess = config::blame(options_, "train", [&] {
      return guess_format(paths.front(), options_.node().find("label") != nullptr,
                          *reading_.catalog);
    });
  }
  factory_ = registry.at(options_.choice("format", registry.names(), guess));
  source_ = make_source();
  for (const char* key :
       {"class_names", "normalize", "size", "crop", "pad", "flip", "id_bits", "other_labels"})
    options_.has(key);
  const bool has_files = dynamic_cast<FileSource*>(source_.get()) != nullptr;
  const std::vector<std::string> train =
      has_files ? options_.paths("train") : std::vector<std::string>();
  const bool is_marked = std::any_of(train.begin(), train.end(), names_a_worker);
  by_worker_ = has_files && options_.choice("split", {"shared", "by_worker"},
                                            is_marked ? "by_worker" : "shared") == "by_worker";
  if (options_.has("samples")) train_samples_ = options_.integer("samples", Range::at_least(1));
  if (records() != nullptr) {
    if (!config::is_auto(options_, "stream"))
      streams_ = config::or_words("auto", [&] { return options_.flag("stream", false); });
    if (options_.has("shuffle_buffer"))
      shuffle_buffer_ = options_.integer("shuffle_buffer", {1, 1e9});
    if (options_.has("on_error") && options_.choice("on_error", {"fail", "skip"}) == "skip")
      reading_.bad_rows =
          std::make_shared<BadRows>(options_.number("max_bad_share", {0, 0.5}, 0.01));
    options_.has("max_bad_share");
  }
  if (is_strict) options_.reject_unknown();

  source_ = make_source();
  if (columns() != nullptr) {
    settle_columns();
  } else if (has_files && static_cast<FileSource&>(*source_).is_unsettled()) {
    for (const char* key : {"features", "zero_based"}) {
      if (use_.precedent) use_.precedent->lend(options_, key);
    }
    reading_.image_shape = input;
    source_ = make_source();
    settle_source();
  }
  if (columns() != nullptr && columns()->numbers() < columns()->sample_size() &&
      records()->scale() != 1)
    options_.fail("divide_by", "goes only with columns of plain numbers; use `normalize`");
  reading_.image_shape = find_stored_shape(input);
  source_ = make_source();
  preparation_.emplace(options_, reading_.image_shape, columns());
}

std::unique_ptr<DataSource> Data::make_source(std::optional<std::size_t> worker) const {
  std::unique_ptr<DataSource> source = factory_(options_);
  Reading reading = reading_;
  reading.worker = worker;
  if (auto* files = dynamic_cast<FileSource*>(source.get())) files->want(reading);
  return source;
}

void Data::settle_source() {
  auto* files = dynamic_cast<FileSource*>(source_.get());
  if (files == nullptr) return;
  config::blame(options_, "train", [&] { files->settle(options_); });
  source_ = make_source();
}

void Data::settle_columns() {
  const std::optional<Precedent>& precedent = use_.precedent;
  if (columns()->all().empty()) {
    if (precedent && precedent->is_resumed()) precedent->lend_columns(options_, nullptr);
    source_ = make_source();
    settle_source();
    if (precedent && !precedent->is_resumed()) precedent->lend_columns(options_, columns());
  }
  if (precedent) precedent->order_columns(options_);
  source_ = make_source();
  if (options_.has("category_format") ||
      std::ranges::none_of(columns()->all(), &Column::categorical))
    return;
  config::assign(options_,
                 fmt::format("category_format={}", precedent ? precedent->category_format() : 2));
}

Shape Data::find_stored_shape(const Shape& input) {
  auto* files = dynamic_cast<FileSource*>(source_.get());
  const bool has_size = options_.has("size");
  const bool is_told =
      columns() == nullptr && !input.empty() && (has_size || !options_.has("crop"));
  Shape shape = is_told ? input
                : files != nullptr
                    ? config::blame(options_, "train", [&] { return files->sample_shape(); })
                    : source_->outline().sample_shape;
  if (shape.size() < 2) return shape;
  if (!input.empty()) {  // The model says how many channels.
    shape.resize(2);
    if (input.size() > 2) shape.insert(shape.end(), input.begin() + 2, input.end());
  }
  if (!has_size && options_.has("crop"))
    config::assign(options_, "size=" + format_shape({shape[0], shape[1]}));
  if (options_.has("size")) std::copy_n(read_sides(options_, "size").begin(), 2, shape.begin());
  return shape;
}

void Data::check_fits(const Shape& input) const {
  const bool is_flat = columns() != nullptr && columns()->numbers() == columns()->sample_size();
  if (is_flat ? element_count(input) == columns()->numbers() : same_samples(input, sample_shape()))
    return;
  options_.fail(
      "",
      fmt::format(
          "its samples are {}, but the model takes {}; name matching data, or correct model.input",
          format_shape(sample_shape()), format_shape(input)));
}

void Data::expect_classes(int classes) {
  classes_ = classes;
  if (!options_.has("class_names")) return;
  const std::vector<std::string> names = options_.texts("class_names");
  if (std::ssize(names) == classes) return;
  options_.fail(
      "class_names",
      classes == 0
          ? "has no meaning under squared_error"
          : fmt::format("there are {} names ({}), but the model has {} classes; make the last "
                        "layer's units match, or merge labels with data.label_map",
                        names.size(), some_of(names), classes));
}

std::size_t Data::train_samples() {
  if (!train_samples_) {
    const auto count = [&]() -> std::size_t {
      if (!by_worker_ || reading_.workers == 0) return source_->outline().samples;
      // A file that every worker reads counts for each.
      workers_samples_.resize(reading_.workers);
      for (std::size_t rank = 0; rank < reading_.workers; ++rank)
        workers_samples_[rank] = make_source(rank)->outline().samples;
      return std::reduce(workers_samples_.begin(), workers_samples_.end());
    };
    train_samples_ = options_.has("train") ? config::blame(options_, "train", count) : count();
  }
  return *train_samples_;
}

std::vector<std::uint64_t> Data::part_lengths(const DataCut& cut) {
  if (options_.has("samples") || (cut.parts != 1 && !by_worker_)) return {};
  const std::uint64_t all = train_samples();
  return by_worker_ ? workers_samples_ : std::vector{all};
}

bool Data::streams(DataSource& source, Split split) const {
  auto* records = dynamic_cast<RecordSource*>(&source);
  if (records == nullptr) return false;
  return config::blame(options_, key_of(split), [&] {
    records->check(split);
    return streams_ ? *streams_ : records->estimate_bytes(split) > kMostToLoad;
  });
}

Dataset Data::load(DataSource& source, Split split) const {
  const bool has_files = dynamic_cast<FileSource*>(&source) != nullptr;
  Dataset data = has_files
                     ? config::blame(options_, key_of(split), [&] { return source.load(split); })
                     : source.load(split);
  const Shape& stored = preparation_->stored_shape();
  if (!same_samples(data.sample_shape, stored)) {
    const Shape& own = data.sample_shape;
    const bool is_turned = own.size() == 3 && stored == Shape{own[1], own[2], own[0]};
    options_.fail(key_of(split),
                  fmt::format("its samples are {}, but the model takes {}; {}", format_shape(own),
                              format_shape(stored),
                              is_turned ? "set data.channels_first: true"
                                        : "name matching data, or correct model.input"));
  }
  const std::size_t values = data.bytes.size() + data.floats.size();
  if (data.size() == 0 || values != data.size() * element_count(stored) ||
      (!data.bytes.empty() && !data.floats.empty())) {
    options_.fail("format", fmt::format("this source gave {} values for {} samples of {}", values,
                                        data.size(), format_shape(stored)));
  }
  if (reading_.labels == Labels::Kind::kClasses && classes_ > 0) check_labels(data, classes_);
  if (reading_.labels == Labels::Kind::kNumbers && !has_files) {
    for (std::int32_t& label : data.labels)
      label = std::bit_cast<std::int32_t>(static_cast<float>(label));
  }
  return data;
}

const std::vector<std::string>& Data::preprocessing_keys() {
  static const std::vector<std::string> keys{
      "divide_by",       "normalize",       "size",           "crop",      "numeric",
      "categorical",     "lists",           "list_separator", "log",       "missing",
      "columns",         "label",           "image",          "id_bits",   "bucketize",
      "id_weights",      "other_labels",    "weight",         "group",     "long_lists",
      "category_format", "normalize_label", "features",       "zero_based"};
  return keys;
}

bool Data::needs_model_format_3() const {
  const Options kept = Options::parse(preprocessing_json());
  return std::ranges::any_of(std::array{"long_lists", "category_format", "normalize_label"},
                             [&](const char* key) { return kept.node().find(key) != nullptr; });
}

std::string Data::preprocessing_json(std::string_view left_out) const {
  std::vector<std::string> entries;
  for (const std::string& key : preprocessing_keys()) {
    const config::Node* node = options_.node().find(key);
    // These mean what their absence does.
    const bool is_set = node != nullptr && node->kind != config::Node::Kind::kNull &&
                        key != left_out &&
                        (!key.starts_with("normalize") || node->kind == config::Node::Kind::kMap ||
                         node->scalar == "standard") &&
                        (key != "category_format" || node->scalar != "1") &&
                        (key != "long_lists" || node->scalar != "error");
    // A plug-in's keys of the same names mean what it likes.
    const bool is_ours = dynamic_cast<FileSource*>(source_.get()) != nullptr ||
                         key == "divide_by" || key == "normalize" || key == "size" || key == "crop";
    if ((is_set && is_ours) || key == "divide_by")
      entries.push_back(fmt::format("\"{}\": {}", key, is_set ? config::to_json(*node) : "1"));
  }
  return "{" + join(entries) + "}";
}

}  // namespace easgd
