#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "easgd/client/elastic_client.h"
#include "easgd/job/job.h"
#include "easgd/metrics/summary.h"
#include "easgd/optimizers/pipeline.h"
#include "easgd/storage/manifest.h"
#include "easgd/storage/safetensors.h"
#include "easgd/storage/warm_start.h"
#include "easgd/tables/row_client.h"

namespace easgd::worker {

/// Scores an arena of weights, with the rows of any server tables.
using Scorer = std::function<Evaluation(const float* weights, tables::RowSource* rows)>;

/// What joins a worker or an evaluator to the rest of its task.
struct TaskHooks {
  std::function<bool()> should_stop;
  ElasticClient::Onlooker onlooker;
};

/// What is left of a run.
struct Plan {
  std::uint64_t budget_steps = 0;  ///< As a `JobDirective` has both.
  std::uint64_t max_steps = 0;
  DataRecord data;
  std::uint64_t missed_samples = 0;  ///< Of its epochs.
  std::string warning;
  bool leaves_new_files = false;  ///< The budget was met on other files than the present ones.
};

/// What a job trains, as far as its trainers and its chief need to know. It belongs to one thread,
/// and every failure is an InputError.
class Training {
 public:
  virtual ~Training() = default;

  const Job& job() const { return job_; }
  const Layout& layout() const { return *layout_; }
  const OptimizerPipeline& pipeline() const { return *pipeline_; }
  const sync::ParameterGroups& groups() const { return groups_; }
  const std::vector<tables::ServerTable>& server_tables() const { return server_tables_; }
  /// Those that have been counted.
  const std::vector<IdCount>& id_counts() const { return id_counts_; }
  /// A server table's rows and candidates, as far as the config or a count tells.
  std::pair<double, double> expected_records(const tables::ServerTable& table) const;
  /// A server's share of those, with its copy of another's.
  std::size_t row_bytes() const;
  /// A shard's center, the state that the algorithm keeps beside it, and `row_bytes`.
  std::size_t server_bytes(std::size_t shard) const;
  double moving_rate() const {
    return job_.settings.elastic.moving_rate(job_.roles.trainer_count());
  }
  /// The algorithm and its resolved settings, in a line.
  std::string describe() const;
  /// About settings that are allowed, but likely to disappoint.
  std::vector<std::string> warnings() const;

  /// For a task that has chosen its own port.
  void set_own_address(const Address& address) { job_.own_address = address; }
  LinkOptions link_options(const protocol::Sender& sender) const;
  std::unique_ptr<ElasticClient> connect(std::uint32_t id,
                                         ElasticClient::Onlooker onlooker = {}) const;
  std::unique_ptr<ElasticClient> connect(const protocol::Sender& sender,
                                         ElasticClient::Onlooker onlooker = {}) const;

  /// Null without server tables. `id` is as a `Sender`'s.
  std::unique_ptr<tables::RowClient> connect_rows(std::uint32_t id,
                                                  std::function<bool()> is_abandoned = {}) const;

  const WarmStart& warm_start() const { return *warm_start_; }
  /// Writes the first weights into a zeroed arena, and returns what a warm start left unmatched.
  std::vector<std::string> first_weights(float* arena);
  /// After what a checkpoint has done. Once it has been called, any thread may call it.
  virtual Plan plan(const Manifest& done);
  virtual bool has_own_loop() const { return false; }
  /// False if the program chooses its own, so that positions only count steps.
  virtual bool has_data() const { return false; }
  /// Under `by_worker`, the files of this rank.
  virtual std::string describe_own_data(std::size_t /*rank*/) const { return {}; }
  /// Training files that are named for ranks which the job lacks.
  virtual std::vector<std::string> unread_files() const { return {}; }
  /// As `Summary` has them. Any thread may call it.
  virtual std::optional<std::array<std::uint64_t, 2>> skipped_rows() const { return std::nullopt; }
  /// Empty if there is nothing to score on. The result may be used on another thread.
  virtual Scorer make_scorer() { return {}; }
  /// Those of a step on the CPU; 0 if it runs on a GPU.
  virtual int compute_threads() const { return 1; }
  /// Null if there are only the built-in ones.
  virtual const OptimizerRegistry* optimizers() const { return nullptr; }
  /// For the model file.
  virtual Metadata metadata() const { return {{"format", "pt"}}; }
  /// Any thread may call it.
  virtual Extras extras() const { return {}; }

 protected:
  explicit Training(Job job) : job_(std::move(job)) {}

  /// A subclass calls it once, when it knows its variables and has set `server_tables_`.
  /// `optimizer` is the config's section, which with a registry also gives those tables theirs.
  void complete(const VariableRegistry& variables, std::unique_ptr<Optimizer> inner,
                const Options& optimizer, const OptimizerRegistry* registry = nullptr);
  virtual void initialize(float* arena) = 0;

  /// The plan for data with this cut and fingerprint. `count` gives an epoch's samples, if need be.
  Plan plan_epochs(const Manifest& done, DataRecord data,
                   const std::function<std::uint64_t()>& count);

  Job job_;
  std::string device_name_;
  /// Lines of `what=value` that all tasks must share, beyond the usual.
  std::string required_settings_;
  std::vector<tables::ServerTable> server_tables_;
  std::vector<IdCount> id_counts_;

 private:
  void check_server_tables();

  std::string tables_setting_;
  std::optional<Layout> layout_;
  std::optional<OptimizerPipeline> pipeline_;
  sync::ParameterGroups groups_;
  std::optional<WarmStart> warm_start_;
};

}  // namespace easgd::worker
