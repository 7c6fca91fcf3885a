#pragma once

#include <memory>
#include <span>
#include <vector>

#include "easgd/config/settings.h"
#include "easgd/optimizers/fused_optimizer.h"
#include "easgd/optimizers/schedule.h"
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
  /// `options` is the `optimizer` section, of which it reads the keys that `inner` has not.
  /// Throws InputError.
  OptimizerPipeline(std::unique_ptr<Optimizer> inner, Options options,
                    const VariableRegistry& variables, const Settings& settings,
                    double moving_rate);

  const Optimizer& inner() const { return *inner_; }
  const Schedule& schedule() const { return schedule_; }
  const std::vector<Slot>& slots() const { return slots_; }
  double rho() const { return rho_; }
  bool has_schedule() const { return has_schedule_; }
  /// Whether `run` enqueues the same work at each step, so that a GPU can replay it.
  bool is_replayable() const { return fused_ != nullptr; }
  /// The rate of a plain gradient step, which the stability bounds are about; else 0.
  double plain_rate() const;
  kernels::Rates rates(const StepTime& time) const;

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

  /// What a step's pass over the arena does with a variable.
  enum class Treatment { kStep, kOnlyElastic, kNothing };

  void choose_tables(const Settings& settings);
  void read_multipliers(Options options);
  void add_momentum(double momentum);
  void condition(kernels::Device& device, const PipelineMemory& memory,
                 std::span<const GradientRows> rows) const;
  bool can_skip_rows() const;
  std::size_t width_of(const GradientRows& rows) const;
  kernels::Update update_of(const PipelineMemory& memory, std::size_t begin, std::size_t end) const;
  template <class Visit>
  void each_part(std::span<const GradientRows> by_rows, const Visit& visit) const;

  std::unique_ptr<Optimizer> inner_;
  const FusedOptimizer* fused_;
  kernels::Rule rule_;
  std::vector<Slot> slots_;
  std::size_t inner_slots_;
  std::vector<Variable> variables_;
  std::size_t arena_size_;
  std::vector<float> multipliers_;  ///< By variable.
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

}  // namespace easgd
