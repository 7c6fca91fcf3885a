#include "worker/training.h"

#include <fmt/format.h>

#include <xxhash.h>
#include <cmath>
#include <numeric>

#include "easgd/base/folders.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/config/node.h"

namespace easgd::worker {
namespace {

bool is_same_data(const DataRecord& before, const DataRecord& now) {
  const auto [less, more] = std::minmax({before.coverage.length(0), now.coverage.length(0)});
  return before.has_cut_of(now) && (less == more || more == kUnknownLength) &&
         (before.content == now.content || before.content == 0 || now.content == 0);
}

}  // namespace

void Training::complete(const VariableRegistry& variables, std::unique_ptr<Optimizer> inner,
                        const Options& optimizer, const OptimizerRegistry* registry) {
  // A server that is told only of itself still needs a layout.
  if (job_.roles.servers.empty()) job_.roles.servers = {job_.task};
  layout_.emplace(variables, job_.settings.placement.policy, job_.roles.servers);
  pipeline_.emplace(
      std::move(inner), optimizer, variables, job_.settings, moving_rate(), registry,
      std::span(server_tables_).first(registry != nullptr ? server_tables_.size() : 0));
  if (!server_tables_.empty()) check_server_tables();
  groups_ = job_.settings.elastic.groups(variables.variables(), pipeline_->sparse_tables(),
                                         job_.roles.trainer_count());
  warm_start_.emplace(job_.config.section("train"), variables.variables());
  job_.config.reject_unknown();
  const TrainSettings& train = job_.settings.train;
  if (pipeline_->schedule().needs_budget() && !train.steps && !train.epochs) {
    optimizer.fail("schedule", "needs `decay_steps`, because train.steps is not set");
  }
}

void Training::check_server_tables() {
  Settings& settings = job_.settings;
  Options elastic = job_.config.section("elastic");
  if (settings.elastic.algorithm().exchanges_once)
    elastic.fail(
        "algorithm",
        "keeps workers apart, but they share server tables; give every embedding `buckets`");
  if (settings.train.deterministic && job_.roles.trainer_count() != 1) {
    job_.config.section("train").fail(
        "deterministic", "cannot order several workers' pushes to server tables; use one worker");
  }
  constexpr std::uint64_t kLongestPeriod = 64;
  if (settings.elastic.table_period > kLongestPeriod)
    elastic.fail("table_period", fmt::format("is at most {} with server tables", kLongestPeriod));
  std::string text = fmt::format("{}\n", settings.elastic.row_damping);
  for (const tables::ServerTable& table : server_tables_) {
    text += fmt::format("{} {} {} {} {} {}\n", table.name, table.width, table.min_count,
                        table.expire_after_steps, table.init_stddev, settings.train.seed);
    for (const auto& [key, value] : config::flatten(Options::parse(table.optimizer).node()))
      text += fmt::format("{}={}\n", key, value);
  }
  // Any task may be the one that describes them to a restarted server.
  tables_setting_ = fmt::format("server tables, with their seed and optimizer=hash {:08x}\n",
                                XXH32(text.data(), text.size(), 0));
}

std::pair<double, double> Training::expected_records(const tables::ServerTable& table) const {
  if (table.expected_ids > 0) return {table.expected_ids, 0};
  const auto found = std::ranges::find(id_counts_, table.name, &IdCount::table);
  return found != id_counts_.end() ? std::pair(found->admitted, found->ids - found->admitted)
                                   : std::pair(0.0, 0.0);
}

std::size_t Training::row_bytes() const {
  double bytes = 0;
  for (const tables::ServerTable& table : server_tables_) {
    const auto [rows, candidates] = expected_records(table);
    bytes += table.server_bytes(rows, candidates);
  }
  const auto servers = static_cast<double>(layout().shard_count());
  return static_cast<std::size_t>(bytes * std::min(servers, 2.0) / servers);
}

std::size_t Training::server_bytes(std::size_t shard) const {
  const sync::Algorithm& algorithm = job_.settings.elastic.algorithm();
  const std::size_t size = layout().shard_size(shard) - layout().frozen_size(shard);
  std::size_t words = (1 + algorithm.slots.size()) * size;
  if (algorithm.has_clocked_rounds) {  // The center as the workers know it, and its last moves.
    const sync::Codec& codec = *sync::codecs().at(job_.settings.elastic.wire);
    words += size + codec.moves_kept() * codec.words(size);
  }
  return words * sizeof(float) + row_bytes();
}

std::string Training::describe() const {
  const auto& emulation = job_.settings.network.emulate;
  const std::size_t fragments = groups_[sync::kWeights].fragments.size();
  return job_.settings.elastic.describe(job_.roles.trainer_count(), pipeline().rho()) +
         (fragments > 1 ? fmt::format(", {} fragments", fragments) : "") +
         (emulation ? ", on emulated links of " + emulation->describe() : "");
}

std::vector<std::string> Training::warnings() const {
  const ElasticSettings& elastic = job_.settings.elastic;
  std::vector<std::string> lines{elastic.stability_warning(
      job_.roles.trainer_count(), pipeline().plain_rate(), pipeline().rho())};
  if (pipeline().uses_ftrl(true)) {
    const std::string cause = "ftrl recomputes each weight from its own state, ";
    if (job_.roles.trainer_count() != 1 && pipeline().rho() == 0 && pipeline().uses_ftrl(false)) {
      lines.push_back(cause +
                      "which undoes every exchange, so workers learn nothing from each other; set "
                      "elastic.rho, or use adagrad");
    }
    if (!warm_start_->path().empty() && !is_folder(warm_start_->path()))
      lines.push_back(cause + "so it discards most of train.init_from");
    if (pipeline().has_schedule())
      lines.push_back(cause + "so a schedule scales the weights themselves, and not their steps");
  }
  if (const auto steps = job_.settings.train.steps;
      steps && pipeline().schedule().warmup_steps() >= static_cast<double>(*steps)) {
    lines.emplace_back(
        "optimizer.schedule.warmup_steps is beyond train.steps, so the full rate is never reached");
  }
  if (const std::string& why = pipeline().why_tables_are_dense(); !why.empty() && elastic.sparse)
    lines.push_back("every exchange moves whole tables, because " + why);
  if (elastic.table_period && pipeline().sparse_tables().empty() && server_tables_.empty())
    lines.emplace_back("elastic.table_period has no effect, since no table is exchanged by rows");
  if (const std::size_t count = groups_[sync::kWeights].fragments.size();
      count < elastic.fragments) {
    lines.push_back(
        elastic.algorithm().has_clocked_rounds
            ? fmt::format(
                  "elastic.fragments is only {}, since no fragment takes part of a variable", count)
            : "elastic.fragments has no effect under " + elastic.algorithm_name);
  }
  constexpr double kLoadedBytesASecond = 100e6;
  const auto servers = static_cast<double>(layout().shard_count());
  const double one_copy = static_cast<double>(row_bytes()) * servers / std::min(servers, 2.0);
  if (one_copy / kLoadedBytesASecond > to_seconds(job_.settings.network.timeout)) {
    lines.push_back(
        fmt::format("workers may give up while the chief loads or saves {} of rows; set "
                    "network.timeout_seconds to {:.0f}",
                    format_bytes(one_copy), std::ceil(one_copy / kLoadedBytesASecond)));
  }
  for (const IdCount& count : id_counts_) {
    constexpr double kUsualCollisions = 0.25;
    if (count.collisions.value_or(0) <= kUsualCollisions) continue;
    lines.push_back(
        fmt::format("in {}, {:.0f}% of the {:.0f} ids of {} samples share their row with another "
                    "id; remove its "
                    "`buckets` to give each a row of its own, or make that a larger prime",
                    count.table, 100 * *count.collisions, count.ids, count.samples));
  }
  std::erase(lines, "");
  return lines;
}

LinkOptions Training::link_options(const protocol::Sender& sender) const {
  const Settings& settings = job_.settings;
  // Periods, optimizers and seeds may differ between tasks.
  std::string required_settings =
      fmt::format("network.job_name=\"{}\"\nelastic.algorithm={}\ntrain.deterministic={}\n{}",
                  printable(settings.network.job_name), settings.elastic.algorithm_name,
                  settings.train.deterministic, required_settings_ + tables_setting_);
  if (settings.elastic.algorithm().has_clocked_rounds)
    required_settings +=
        fmt::format("elastic.fragments={}\n", groups_[sync::kWeights].fragments.size());

  std::string advisory_settings;
  for (const char* section : {"elastic", "optimizer", "data"}) {
    Options config = job_.config;
    if (!config.has_section(section)) continue;
    for (const auto& [key, value] : config::flatten(config.section(section).node())) {
      // Hosts may keep the same files in different places.
      if (value.find('/') == std::string::npos && !key.starts_with("data.class_names"))
        advisory_settings += fmt::format("{}={}\n", key, printable(value));
    }
  }
  return {
      sender,
      static_cast<std::uint32_t>(job_.roles.trainer_count()),
      device_name_.empty() ? job_.task.device().to_string() : device_name_,
      required_settings,
      settings.network.timeout,
      settings.network.lease,
      advisory_settings,
      std::min<Duration>(settings.metrics.summary_interval / 4, std::chrono::milliseconds(250))};
}

std::unique_ptr<ElasticClient> Training::connect(std::uint32_t id,
                                                 ElasticClient::Onlooker onlooker) const {
  return connect({id, fresh_id()}, std::move(onlooker));
}

std::unique_ptr<ElasticClient> Training::connect(const protocol::Sender& sender,
                                                 ElasticClient::Onlooker onlooker) const {
  Servers servers = job_.servers();
  if (sender.is_trainer()) servers.emulation = job_.settings.network.emulate;
  return std::make_unique<ElasticClient>(link_options(sender), layout(), servers,
                                         std::move(onlooker));
}

std::unique_ptr<tables::RowClient> Training::connect_rows(
    std::uint32_t id, std::function<bool()> is_abandoned) const {
  if (server_tables_.empty()) return nullptr;
  const Settings& settings = job_.settings;
  const bool trains = protocol::Sender{id}.is_trainer();
  Servers servers = job_.servers();
  if (trains) servers.emulation = settings.network.emulate;
  tables::Setup setup{server_tables_, settings.train.seed,
                      static_cast<float>(settings.elastic.weight_limit),
                      static_cast<float>(settings.elastic.outlier_ratio),
                      static_cast<float>(settings.elastic.row_damping)};
  for (const Address& address : servers.addresses) setup.servers.push_back(address.to_string());
  // So few hardly overshoot, and a revision adds half to the traffic.
  constexpr std::size_t kFewWorkers = 8;
  const std::size_t trainers = job_.roles.trainer_count();
  // The chief and an evaluator have other things to do, and try again later.
  return std::make_unique<tables::RowClient>(
      servers, setup,
      tables::RowLinks::Options{id, settings.network.lease,
                                trains ? settings.network.patience() : settings.network.lease,
                                trains, std::move(is_abandoned)},
      settings.elastic.row_damping > 0 && (trainers == 0 || trainers > kFewWorkers));
}

std::vector<std::string> Training::first_weights(float* arena) {
  initialize(arena);
  std::vector<std::string> lines = warm_start_->apply(arena, extras(), server_tables_);
  Metadata theirs;
  try {
    if (!warm_start_->path().empty()) theirs = peek_metadata(warm_start_->weights_file());
  } catch (const InputError&) {  // It is an .npz file.
  }
  Metadata own = metadata();
  for (const std::string key : {"preprocessing", "class_names"}) {
    if (!theirs.contains(key) || !own.contains(key) || theirs[key] == own[key]) continue;
    lines.push_back(
        fmt::format("train.init_from was trained with other {}; to keep what it has learnt, give "
                    "`data` these: {:.2000}",
                    key, printable(theirs[key])));
  }
  return lines;
}

Plan Training::plan(const Manifest& done) {
  const auto& steps = job_.settings.train.steps;
  const std::uint64_t taken =
      done.work.steps - std::min(done.work.steps, done.data ? done.data->earlier_steps : 0);
  const std::uint64_t left = steps ? *steps - std::min(*steps, taken) : protocol::kNoBudget;
  return {left, left, done.data.value_or(DataRecord())};
}

Plan Training::plan_epochs(const Manifest& done, DataRecord data,
                           const std::function<std::uint64_t()>& count) {
  const TrainSettings& train = job_.settings.train;
  Plan made = Training::plan(done);
  const auto in_epochs = [&](double epochs) {
    return static_cast<std::uint64_t>(std::round(epochs * static_cast<double>(count())));
  };
  const auto limit = [&](DataRecord& record) {
    record.cut.epochs =
        std::max(0.0, train.epochs.value_or(0) - static_cast<double>(record.earlier_passes));
  };
  DataRecord& old = made.data;
  limit(old);
  const bool is_met =
      train.epochs && (done.data ? old.cut.epochs == 0 || old.coverage.is_complete(old.cut)
                                 : done.work.samples >= in_epochs(*train.epochs));
  // Where the positions have lost their meaning, only whole passes count.
  std::uint64_t repeated = 0;
  if (done.data && (is_met || is_same_data(old, data))) {
    if (old.coverage.lengths.empty()) old.coverage.lengths = data.coverage.lengths;
    data = old;
  } else if (done.data) {
    const std::uint64_t passes = old.coverage.whole_passes(old.cut);
    const std::uint64_t kept =
        passes * std::reduce(old.coverage.lengths.begin(), old.coverage.lengths.end());
    data.earlier_steps = old.earlier_steps;
    data.earlier_passes = old.earlier_passes + passes;
    data.earlier_samples = old.earlier_samples + kept;
    repeated = old.coverage.done.count() - kept;
  } else if (train.epochs && !is_met) {
    data.earlier_passes = done.work.samples / std::max<std::uint64_t>(count(), 1);
    data.earlier_samples = data.earlier_passes * count();
    repeated = done.work.samples - data.earlier_samples;
  } else if (data.cut.parts == 1) {  // It goes on by its count, as the first release did.
    data.coverage.done.add({0, done.work.samples});
  } else {
    data.earlier_passes = is_met ? static_cast<std::uint64_t>(std::ceil(*train.epochs)) : 0;
    data.earlier_samples = done.work.samples;
  }
  limit(data);
  if (train.epochs && repeated >= static_cast<std::uint64_t>(train.samples_a_step())) {
    made.warning = fmt::format(
        "{}, so the epoch that was under way starts again, and {} samples are repeated",
        done.data ? "the training files, their order or their workers have changed"
                  : "the checkpoint is from a release that did not record which samples were done",
        repeated);
  }
  made.data = data;
  if (!train.epochs) return made;
  if (is_met || data.cut.epochs == 0) return {0, 0, data};
  // The count may be only the config's word, and the epochs are not over until every part says so.
  const std::uint64_t wanted = in_epochs(data.cut.epochs);
  made.missed_samples =
      std::max<std::uint64_t>(wanted - std::min(wanted, data.coverage.done.count()), 1);
  made.budget_steps =
      std::min(made.max_steps, (made.missed_samples - 1) / train.samples_a_step() + 1);
  return made;
}

}  // namespace easgd::worker
