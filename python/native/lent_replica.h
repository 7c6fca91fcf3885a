#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "worker/replica.h"

namespace easgd::python {

using Arena =
    nanobind::ndarray<float, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

/// The arenas of an `easgd._replica.Replica`, which must outlive them. It needs the GIL.
worker::Replica::Arenas arenas_of(nanobind::handle replica, std::size_t arena_size,
                                  bool keeps_center_copy);

/// Weights that Python owns, behind an `easgd._replica.Replica`. It is made and destroyed with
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
  Arenas host() const override { return arenas_; }
  void fetch_weights() override { call("fetch_weights"); }
  void store_weights() override;
  void expect_weights() override { call("expect_weights"); }
  void release_weights() override { call("release_weights"); }
  void fetch_frozen() override { call("fetch_frozen"); }
  void store_frozen() override { call("store_frozen"); }
  std::uint64_t hash_frozen(std::span<const Variable> variables) override;
  void read_all(float* arena) override { call_with("read_all", arena); }
  void write_all(const float* arena) override { call_with("write_all", const_cast<float*>(arena)); }
  bool staging_arrived(sync::GroupSet groups, bool wait) override;
  void store_staging(const sync::Transfer& exchange, bool /*whole*/) override {
    call("store_staging", exchange.fragment);
  }
  void reset_state() override { call("reset_state"); }
  void save_state(const std::string& path) override { call("save_state", path); }
  void restore_state(const std::string& path) override { call("restore_state", path); }

 private:
  void call(const char* method) const;
  void call(const char* method, sync::Fragment fragment) const;
  void call(const char* method, const std::string& path) const;
  void call_with(const char* method, float* arena) const;
  std::unique_ptr<kernels::Timer> make_timer() const;

  nanobind::object replica_;
  Arenas arenas_;
  Arena words_;
  worker::Measures measures_;
  worker::StallClock stall_clock_{[this] { return make_timer(); }};
};

}  // namespace easgd::python
