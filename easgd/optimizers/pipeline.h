#pragma once

#include <memory>
#include <span>
#include <vector>

#include "easgd/config/settings.h"
#include "easgd/optimizers/fused_optimizer.h"
#include "easgd/optimizers/schedule.h"
#include "easgd/tables/server_table.h"
#include "easgd/variables.h"
#include "kernels/device.h"

namespace easgd {

/// A replica's arenas on one device.
struct PipelineMemory {
  float* weights = nullptr;
  float* gradients = nullptr;
  float* staging = nullptr;
  const float* center_copy = nullptr;  ///< Only with rho.
  std::span<const std::span<float>> slots;
  double* squared_norm = nullptr;  ///< Scratch, for clipping.
};

/// One variable's gradient by rows, in device memory. It stands in for its part of the arena.
/// Server tables are numbered after the variables; theirs have no uses, and are only conditioned.
struct GradientRows {
  std::size_t variable = 0;
  const kernels::RowUse* uses = nullptr;
  std::size_t count = 0;
  float* values = nullptr;
};

/// Part of an arena.
struct Extent {
  std::size_t begin;
  std::size_t end;
};

struct StepTime {
  std::int64_t number = 1;
  double rate_factor = 1;
  /// Where the device finds `OptimizerPipeline::rates`, for a step that is recorded and replayed.
  const kernels::Rates* live_rates = nullptr;
};

/// All that leads from a gradient to new weights, in `optimize_loss`'s order: the rho and L2 terms,
/// multipliers, clipping, weight decay, the inner optimizer, and the elastic pass. It has no state.
class OptimizerPipeline {
 public:
  static constexpr std::size_t kMaxOptimizers = 16;
  using AllRates = std::array<kernels::Rates, kMaxOptimizers>;

  /// `options` is the `optimizer` section, of which it reads the keys that `inner` has not. With a
  /// registry, those may give some variables other optimizers. It writes into each server table
  /// what is to move its rows. Throws InputError.
  OptimizerPipeline(std::unique_ptr<Optimizer> inner, Options options,
                    const VariableRegistry& variables, const Settings& settings, double moving_rate,
                    const OptimizerRegistry* registry = nullptr,
                    std::span<tables::ServerTable> server_tables = {});

  /// That of the variables which no pattern gives another.
  const Optimizer& inner() const { return *inners_.front().optimizer; }
  /// The name of one that moves a replica's weights and has no CUDA variant, if any.
  std::string host_only_optimizer() const;
  /// Whether Ftrl moves any of a replica's weights, or with `or_rows` of a server table's.
  bool uses_ftrl(bool or_rows) const;
  const Schedule& schedule() const { return schedule_; }
  /// Each has an arena, which the optimizers of different variables share.
  const std::vector<Slot>& slots() const { return slots_; }
  /// What a variable keeps in one of those arenas; null if nothing.
  const Slot* slot_of(std::size_t variable, std::size_t slot) const;
  double rho() const { return rho_; }
  bool has_schedule() const { return has_schedule_; }
  /// Whether `run` enqueues the same work at each step, so that a GPU can replay it.
  bool is_replayable() const { return is_fused_; }
  /// The rate of a plain gradient step, which the stability bounds are about; else 0.
  double plain_rate() const;
  AllRates rates(const StepTime& time) const;

  /// Why the tables are exchanged whole, like any other variable; empty if they are not, or are
  /// none.
  const std::string& why_tables_are_dense() const { return why_dense_; }
  /// The variables of which only the touched rows are exchanged. The elastic pass leaves them out.
  const std::vector<std::size_t>& sparse_tables() const { return sparse_tables_; }
  /// Calls visit(begin, end) on each extent that the elastic pass covers in the fragment.
  template <class Visit>
  void each_exchanged(sync::Fragment fragment, const Visit& visit) const {
    const auto offset_of = [&](std::size_t index) {
      return index < variables_.size() ? variables_[index].offset : arena_size_;
    };
    for (const Extent extent : exchanged_) {
      const std::size_t begin = std::max(extent.begin, offset_of(fragment.first));
      const std::size_t end = std::min(extent.end, offset_of(fragment.end));
      if (begin < end) visit(begin, end);
    }
  }
  /// All but frozen variables and the tables, whose gradients are never in the arena.
  const std::vector<Extent>& outside_tables() const { return outside_tables_; }
  const std::vector<Variable>& variables() const { return variables_; }

  /// `rows` are sorted by variable, and have every table.
  void run(kernels::Device& device, const PipelineMemory& memory, const StepTime& time,
           kernels::ElasticPass elastic, std::span<const GradientRows> rows = {}) const;
  /// The elastic pass alone.
  void pass(kernels::Device& device, const PipelineMemory& memory, kernels::ElasticPass elastic,
            sync::Fragment fragment = {}) const;

 private:
  /// Variables next to each other that share a multiplier.
  struct Run {
    std::size_t begin;
    std::size_t end;
    float multiplier;
  };

  struct Inner {
    Inner(std::unique_ptr<Optimizer> made, Options own);

    std::unique_ptr<Optimizer> optimizer;
    Options options;
    const FusedOptimizer* fused;
    kernels::Rule rule;
    std::vector<Slot> slots;
    bool is_in_replica = false;  ///< It moves some variable.
  };

  /// What a step's pass over the arena does with a variable.
  enum class Treatment { kStep, kOnlyElastic, kNothing };

  void choose_tables(const Settings& settings);
  /// Calls take(pattern) for each key, and gives what it returns to the variables and server
  /// tables that this is the first to match.
  template <class Value, class Take>
  void assign_by_pattern(Options options, std::vector<Value>& values, const Take& take) const;
  void read_optimizers(Options options, const OptimizerRegistry& registry);
  void choose_slots();
  void equip(tables::ServerTable& table, const Inner& inner) const;
  kernels::Rates rates_of(const Inner& inner, const StepTime& time) const;
  void step_plug_in(kernels::Device& device, const PipelineMemory& memory, const StepTime& time,
                    const Inner& inner, Extent extent) const;
  void add_momentum(double momentum);
  void condition(kernels::Device& device, const PipelineMemory& memory,
                 std::span<const GradientRows> rows) const;
  bool can_skip_rows() const;
  std::size_t width_of(const GradientRows& rows) const { return widths_[rows.variable]; }
  kernels::Update update_of(const PipelineMemory& memory, std::size_t begin, std::size_t end) const;
  template <class Visit>
  void each_part(std::span<const GradientRows> by_rows, const Visit& visit) const;

  std::vector<Inner> inners_;
  bool is_fused_ = true;   ///< Every one that is in the replica.
  bool is_mixed_ = false;  ///< The first does not move every variable.
  std::string why_not_lazy_;
  std::vector<Slot> slots_;
  std::size_t inner_slots_ = 0;
  std::vector<Variable> variables_;
  std::size_t arena_size_;
  // By variable, and then by server table.
  std::vector<std::string> names_;
  std::vector<std::size_t> widths_;
  std::vector<float> multipliers_;
  std::vector<std::size_t> inner_of_;
  std::vector<Run> runs_;
  std::string why_dense_;
  std::vector<std::size_t> sparse_tables_;
  std::vector<Extent> exchanged_;
  std::vector<Extent> outside_tables_;
  Schedule schedule_;
  bool has_schedule_ = false;
  std::optional<float> clip_norm_;
  double weight_decay_ = 0;
  float l2_ = 0;
  double rho_ = 0;
  std::optional<float> momentum_;  ///< EAMSGD's, whose velocity is the last slot.
};

/// Has the servers move a table's rows as the optimizer does that was made from this section.
/// Throws InputError.
void adopt_optimizer(tables::ServerTable& table, const Optimizer& optimizer,
                     const Options& section);

}  // namespace easgd
