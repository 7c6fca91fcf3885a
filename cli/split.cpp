#include <fmt/format.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "cli/commands.h"
#include "cli/local_job.h"
#include "easgd/base/folders.h"
#include "easgd/base/object_store.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/job/command_line.h"
#include "easgd/storage/numpy_file.h"
#include "worker/native/configured_training.h"

namespace easgd::cli {
namespace {

namespace fs = std::filesystem;

/// Says which part gets each sample: every run of as many samples as parts goes one to each, in a
/// random order. So the parts are of one size, and alike however the data was sorted.
class Dealer {
 public:
  Dealer(std::size_t parts, std::uint64_t seed) : order_(parts), random_(seed) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  std::size_t next() {
    if (dealt_ % order_.size() == 0) random_.shuffle(std::span(order_));
    return order_[dealt_++ % order_.size()];
  }

  std::size_t parts() const { return order_.size(); }
  std::size_t dealt() const { return dealt_; }

 private:
  std::vector<std::size_t> order_;
  Random random_;
  std::size_t dealt_ = 0;
};

/// The keys of `data` that change, with {worker} for a part's number.
using Changes = std::vector<std::string>;

Changes split_images(const RecordSource& source, Dealer& dealer, const fs::path& folder) {
  source.each_record(source.files(Split::kTrain), [&](RecordReader& reader) {
    const fs::path own = folder / fmt::format("part-{}", dealer.next()) / reader.label();
    make_folder(own);
    const fs::path copy = own / fmt::format("{}-{}", dealer.dealt(), name_of(reader.place()));
    if (!(std::ofstream(copy, std::ios::binary) << reader.record() << std::flush))
      throw write_error(copy, errno);
    return true;
  });
  return {"train=part-{worker}"};
}

void deal_records(const RecordSource& source, Split split, Dealer& dealer,
                  const std::function<fs::path(std::size_t)>& path_of) {
  std::vector<std::ofstream> parts;
  std::optional<std::string> header;
  for (const std::string& path : source.files(split)) {
    const auto reader = source.open(path);
    if (!reader->advance()) continue;
    if (header && *header != reader->header())
      throw InputError(path + " has other columns than the files before it");
    header = reader->header();
    while (parts.size() < dealer.parts())
      parts.emplace_back(path_of(parts.size()), std::ios::binary) << *header;
    do {
      parts[dealer.next()] << at_record(*reader, [&] { return reader->record(); });
    } while (reader->advance());
  }
  for (std::size_t part = 0; part < parts.size(); ++part) {
    if (!parts[part].flush())
      throw Error(
          fmt::format("cannot write {}: {}", path_of(part).string(), describe_errno(errno)));
  }
}

Changes split_records(const RecordSource& source, const std::string& format, Dealer& dealer,
                      const fs::path& folder) {
  const bool is_csv = format == "csv" || format == "tsv";
  const std::string extension = "." + (is_csv ? "csv" : format);
  deal_records(source, Split::kTrain, dealer, [&](std::size_t part) {
    return folder / fmt::format("part-{}{}", part, extension);
  });
  Changes changes{"train=part-{worker}" + extension};
  if (!is_csv) return changes;
  // The parts are plain CSV, so the evaluation files have to be read as that too.
  changes.insert(changes.end(),
                 {"delimiter=null", "decimal=point", "encoding=null", "skip_rows=null"});
  if (!source.has_eval()) return changes;
  Dealer to_one(1, 0);
  deal_records(source, Split::kEval, to_one,
               [&](std::size_t /*part*/) { return folder / "eval.csv"; });
  changes.emplace_back("eval=eval.csv");
  return changes;
}

void write_arrays(const Dataset& data, bool labels_are_numbers,
                  const std::vector<std::size_t>& rows, const fs::path& samples,
                  const fs::path& labels) {
  const std::size_t size = data.sample_size() * (data.floats.empty() ? 1 : sizeof(float));
  const char* all = data.floats.empty() ? reinterpret_cast<const char*>(data.bytes.data())
                                        : reinterpret_cast<const char*>(data.floats.data());
  Shape shape = data.sample_shape;
  shape.insert(shape.begin(), std::ssize(rows));
  std::string x = npy_header(data.floats.empty() ? "|u1" : "<f4", shape);
  std::string y = npy_header(labels_are_numbers ? "<f4" : "<i4", {shape.front()});
  for (const std::size_t row : rows) {
    x.append(all + row * size, size);
    y.append(reinterpret_cast<const char*>(&data.labels[row]), sizeof(std::int32_t));
  }
  write_file(samples, {x});
  write_file(labels, {y});
}

/// Any data that is read whole becomes NumPy's, and its evaluation data with it.
Changes split_arrays(worker::ConfiguredTraining& training, Options options, Dealer& dealer,
                     const fs::path& folder) {
  const bool labels_are_numbers = training.make_model()->classes() == 0;
  const auto load = [&](Split split) {
    Dataset loaded = training.data().load(split);
    const LabelScale scale = LabelScale::read(options);
    for (std::int32_t& label :
         labels_are_numbers ? std::span(loaded.labels) : std::span<std::int32_t>())
      label = std::bit_cast<std::int32_t>(
          static_cast<float>(scale.restore(std::bit_cast<float>(label))));
    return loaded;
  };
  const Dataset data = load(Split::kTrain);
  std::vector<std::vector<std::size_t>> rows(dealer.parts());
  for (std::size_t row = 0; row < data.size(); ++row) rows[dealer.next()].push_back(row);
  for (std::size_t part = 0; part < rows.size(); ++part) {
    write_arrays(data, labels_are_numbers, rows[part], folder / fmt::format("part-{}-x.npy", part),
                 folder / fmt::format("part-{}-y.npy", part));
  }
  Changes changes;
  for (const std::string& key : options.keys()) {
    const bool stays = std::set<std::string>{"class_names", "crop", "divide_by", "flip",
                                             "normalize",   "pad",  "size",      "normalize_label"}
                           .contains(key);
    if (!stays) changes.push_back(key + "=null");
  }
  changes.insert(changes.end(), {"format=numpy", "train=part-{worker}-x.npy"});
  if (!options.has("divide_by")) changes.push_back(fmt::format("divide_by={}", 1 / data.scale));
  if (!training.data().has_eval()) return changes;
  const Dataset eval = load(Split::kEval);
  std::vector<std::size_t> all(eval.size());
  std::iota(all.begin(), all.end(), 0);
  write_arrays(eval, labels_are_numbers, all, folder / "eval-x.npy", folder / "eval-y.npy");
  changes.emplace_back("eval=eval-x.npy");
  return changes;
}

/// One config for each part alone, and one for a job whose workers each read their own.
void write_configs(const Options& resolved, const Changes& changes, const Dealer& dealer,
                   const fs::path& folder) {
  for (std::size_t part = 0; part <= dealer.parts(); ++part) {
    const bool is_for_all = part == dealer.parts();
    Options config = Options::parse(config::to_yaml(resolved.node()));
    config::assign(config, "run_dir=null");
    if (!is_for_all) config::assign(config, "cluster=null");
    for (std::string change : changes) {
      if (const std::size_t mark = change.find("{worker}");
          mark != std::string::npos && !is_for_all)
        change.replace(mark, std::string_view("{worker}").size(), std::to_string(part));
      config::assign(config, "data." + change);
    }
    config::assign(config, is_for_all ? "data.split=by_worker" : "data.split=null");
    config::assign(
        config, is_for_all ? fmt::format("data.samples={}", dealer.dealt()) : "data.samples=null");
    write_file(folder / (is_for_all ? "by_worker.yaml" : fmt::format("part-{}.yaml", part)),
               {config::to_yaml(config.node())});
  }
}

ExitCode split_data(const Flags& flags) {
  flags.required("parts");
  const std::size_t parts = flags.integer("parts", 2, 4096).value();
  const fs::path folder = flags.required("output");
  require_local(folder, "-o");
  std::error_code absent;
  if (fs::exists(folder, absent) && !(fs::is_directory(folder) && fs::is_empty(folder)))
    throw InputError(folder.string() + " is in use; name a new or an empty folder");
  Options config = load_config(flags);
  Job job = local_job(size_from_flags(flags), config, {});
  job.roles.is_open = true;  // So that {worker} in a path means every file.
  job.settings.elastic.rate_rule = ElasticSettings::RateRule::kGiven;
  job.settings.placement.allow_soft_placement = true;
  worker::ConfiguredTraining training(job, Registries::built_in());
  training.survey();
  if (training.data().train_samples() < parts)
    throw InputError(fmt::format("there are only {} samples for {} parts",
                                 training.data().train_samples(), parts));

  prepare_for_traffic();  // For a descriptor a part.
  make_folder(folder);
  Dealer dealer(parts, job.settings.train.seed);
  Options data = config.section("data");
  try {
    const RecordSource* records = training.data().records();
    const Changes changes = records == nullptr ? split_arrays(training, data, dealer, folder)
                            : records->has_one_record_a_file()
                                ? split_images(*records, dealer, folder)
                                : split_records(*records, data.text("format"), dealer, folder);
    write_configs(config, changes, dealer, folder);
  } catch (const std::exception&) {
    for (const auto& entry : fs::directory_iterator(folder, absent))
      fs::remove_all(entry, absent);  // All are ours.
    throw;
  }
  fmt::print(
      "Cut {} samples into {} parts in {}.\nTrain each part-N.yaml apart and `easgd average` the "
      "models, or train "
      "by_worker.yaml with {} workers.\n",
      dealer.dealt(), parts, folder.string(), parts);
  return ExitCode::kFinished;
}

}  // namespace

Command split_command() {
  std::vector<Flag> flags = config_flags();
  flags.insert(flags.begin(),
               {{"parts", "N", "How many"},
                {"output", "DIR", "Or -o: a new folder for the parts and their configs"}});
  return {{"easgd split", "CONFIG", "Cuts the training data into parts, each with a config.",
           "easgd split configs/fashion_mlp.yaml --parts 4 -o parts", flags},
          split_data};
}

}  // namespace easgd::cli
