#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "worker/replica.h"

namespace easgd::python {

using Arena =
    nanobind::ndarray<float, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

/// Weights that Python owns, behind an `easgd.replica.NativeReplica`. It is made and destroyed with
/// the GIL held, and takes it only when the weights have to move.
class LentReplica final : public worker::Replica {
 public:
  LentReplica(nanobind::object replica, std::size_t arena_size, bool keeps_center_copy);

  void add_loss(double loss, double accuracy, std::uint64_t samples);

  void step(const worker::StepPlan& plan, std::span<const GradientRows> /*rows*/) override {
    pass(plan);
  }
  void pass(const worker::StepPlan& plan) override;
  void reset_measures() override { measures_ = {}; }
  worker::Measures measures(bool /*wait*/) override { return measures_; }
  worker::StallClock& stall_clock() override { return stall_clock_; }
  const float* offer_packing(const sync::PackedChanges& layout) override;
  Arenas host() const override {
    return {{weights_.data(), weights_.size()}, {staging_.data(), staging_.size()}, center_copy_};
  }
  void fetch_weights() override { call("fetch_weights"); }
  void store_weights() override;
  bool staging_arrived(sync::GroupSet groups, bool wait) override;
  void store_staging(const sync::Transfer& exchange, bool /*whole*/) override {
    call("store_staging", exchange.fragment);
  }
  void reset_state() override { call("reset_state"); }

 private:
  void call(const char* method) const;
  void call(const char* method, sync::Fragment fragment) const;
  std::unique_ptr<kernels::Timer> make_timer() const;

  nanobind::object replica_;
  Arena weights_;
  Arena staging_;
  Arena words_;
  mutable std::vector<float> center_copy_;
  worker::Measures measures_;
  worker::StallClock stall_clock_{[this] { return make_timer(); }};
};

}  // namespace easgd::python
