#include "worker/native/native_replica.h"

#include <algorithm>

#include "easgd/metrics/trace.h"

namespace easgd::worker {
namespace {

using kernels::Stream;

/// The gradient's norm costs a pass over it, so it is taken only at every so many steps.
constexpr std::int64_t kNormInterval = 16;

}  // namespace

NativeReplica::NativeReplica(ReplicaSpec spec, DeviceGroup group)
    : group_(std::move(group)),
      arena_size_(spec.arena_size),
      loss_factor_(spec.loss_factor),
      pipeline_(spec.pipeline),
      stall_clock_([this] { return group_.devices.front()->make_timer(); }),
      rows_(*pipeline_, parts_, group_.collective.get(), stall_clock_),
      staging_event_(group_.devices.front()->make_event()),
      rows_event_(rows_.tables().empty() ? nullptr : group_.devices.front()->make_event()) {
  for (const auto& device : group_.devices) {
    const DeviceShare shape{arena_size_,
                            spec.sample_size,
                            spec.samples_a_step / static_cast<int>(group_.devices.size()),
                            spec.seeds.next(),
                            parts_.size(),
                            group_.devices.size(),
                            spec.table_period};
    const DeviceReplica& part = parts_.emplace_back(
        *device, spec.make_model ? spec.make_model() : nullptr, *pipeline_, shape, parts_.empty());
    weights_.push_back(part.weights().device());
    gradients_.push_back(part.gradients());
    staging_.push_back(part.staging().device());
    state_.push_back(part.state());
    center_copies_.push_back(part.center_copy());
    row_gradients_.push_back(part.row_gradients().data());
    shifted_.push_back(nullptr);
  }
  if (spec.keeps_center_copy || pipeline_->rho() > 0)
    center_copy_ = {device(), arena_size_, kernels::Memory::kHost};
  if (pipeline_->rho() > 0 && !device().shares_host_memory())
    next_center_copy_ = {device(), arena_size_};
  reset_state();
}

// Freeing memory waits for its device, which may be waiting for a failed one until the group ends.
NativeReplica::~NativeReplica() { group_.collective.reset(); }

bool NativeReplica::keep_data(Feed& feed) {
  // A table's ids are found on the host, which needs the batch for that.
  if (feed.picker() == nullptr || !parts_.front().lookups().empty()) return false;
  std::vector<std::unique_ptr<kernels::SampleStore>> stores;
  for (const DeviceReplica& part : parts_) {
    stores.push_back(part.device().store(feed.picker()->samples()));
    if (!stores.back()) return false;
  }
  for (std::size_t i = 0; i < parts_.size(); ++i) parts_[i].draw_from(std::move(stores[i]));
  return true;
}

void NativeReplica::compute_gradients(Feed& feed, double rate_factor) {
  begin_step(rate_factor);
  if (parts_.front().may_wait_for(feed)) {
    stall_clock_.count([&] { take_batch(feed); });
  } else {
    take_batch(feed);
  }
  backpropagate();
}

void NativeReplica::compute_gradients(RowFeed& feed, double rate_factor) {
  begin_step(rate_factor);
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const trace::Span span(trace::Track::kSteps, "data");
    DeviceReplica& part = parts_[index];
    part.take_batch(feed, time_);
    for (std::size_t table = 0; table < part.lookups().size(); ++table) {
      if (!part.lookups()[table].is_on_servers) continue;
      const std::span<std::uint32_t> ids = part.host_ids(table);
      std::ranges::copy(feed.positions(table).subspan(index * ids.size(), ids.size()), ids.begin());
      part.take_rows(table, feed.rows(table));
    }
  }
  sort_uses();
  for (DeviceReplica& part : parts_) part.upload_batch();
  backpropagate();
}

void NativeReplica::push_gradients(RowFeed& feed) {
  const trace::Span span(trace::Track::kSteps, "rows");
  DeviceReplica& first = parts_.front();
  feed.look_ahead();
  first.fetch_gradients();
  for (std::size_t table = 0; table < first.lookups().size(); ++table) {
    if (first.lookups()[table].is_on_servers)
      feed.add_gradients(table, first.host_gradients(table));
  }
  feed.end_step(time_.rate_factor);
  for (std::size_t i = 1; i < parts_.size(); ++i) parts_[i].await_step();
}

void NativeReplica::backpropagate() {
  const trace::Span span(trace::Track::kSteps, "compute");
  for (DeviceReplica& part : parts_) part.compute_gradients();
  if (group_.collective) {
    for (const auto [begin, end] : pipeline_->outside_tables())
      group_.collective->average(shifted(gradients_, begin), end - begin);
    // Each part has written its own samples' rows, and zeros for the others'.
    if (const std::size_t count = parts_.front().row_gradients().size(); count > 0)
      group_.collective->average(row_gradients_, count);
  }
  if (time_.number % kNormInterval == 1) parts_.front().measure_norm();
}

void NativeReplica::take_batch(Feed& feed) {
  const trace::Span span(trace::Track::kSteps, "data");
  for (DeviceReplica& part : parts_) part.take_batch(feed, time_);
  sort_uses();
  for (DeviceReplica& part : parts_) part.upload_batch();
}

void NativeReplica::sort_uses() {
  DeviceReplica& first = parts_.front();
  for (std::size_t table = 0;
       table < first.lookups().size() && !first.lookups()[table].is_on_servers; ++table) {
    const std::span<kernels::RowUse> uses = first.host_uses(table);
    std::uint32_t position = 0;
    for (DeviceReplica& part : parts_) {
      for (const std::uint32_t id : part.host_ids(table)) {
        uses[position] = {id, position};
        ++position;
      }
    }
    std::sort(uses.begin(), uses.end(), [](kernels::RowUse a, kernels::RowUse b) {
      return (std::uint64_t{a.row} << 32U | a.position) <
             (std::uint64_t{b.row} << 32U | b.position);
    });
    for (std::size_t i = 1; i < parts_.size(); ++i)
      std::copy(uses.begin(), uses.end(), parts_[i].host_uses(table).begin());
    rows_.touch(first.lookups()[table].index, uses);
  }
}

/// Calls move(part, its elastic pass) between what the plan applies and what it sends.
template <class Move>
void NativeReplica::carry_out(const StepPlan& plan, const Move& move) {
  const bool applies = plan.apply[sync::kWeights];
  if (applies) hand_out_staging(plan.applied);
  if (plan.apply[sync::kTables]) rows_.apply();
  for (DeviceReplica& part : parts_) {
    const bool snapshots = plan.snapshot[sync::kWeights] && &part == &parts_.front();
    if (plan.applied.is_whole() && plan.snapshotted.is_whole()) {
      move(part, {applies, snapshots});
      continue;
    }
    move(part, {});
    part.pass({.apply = applies}, plan.applied);
    part.pass({.snapshot = snapshots}, plan.snapshotted);
  }
  send_snapshot(plan);
}

void NativeReplica::step(const StepPlan& plan, std::span<const GradientRows> rows) {
  const trace::Span span(trace::Track::kSteps, "update");
  for (const GradientRows& each : rows) rows_.touch(each.variable, {each.uses, each.count});
  carry_out(plan, [&](DeviceReplica& part, kernels::ElasticPass elastic) {
    part.update(time_, elastic, rows);
  });
}

void NativeReplica::pass(const StepPlan& plan) {
  carry_out(plan, [](DeviceReplica& part, kernels::ElasticPass elastic) { part.pass(elastic); });
}

void NativeReplica::send_snapshot(const StepPlan& plan) {
  if (plan.snapshot[sync::kTables] && rows_event_) {
    rows_.snapshot();
    rows_event_->record(Stream::kCompute);
    rows_event_->precede(Stream::kExchange);
    rows_.download(Stream::kExchange);
    rows_event_->record(Stream::kExchange);
  }
  if (!plan.snapshot[sync::kWeights]) return;
  const kernels::Mirror<float>& staging = parts_.front().staging();
  if (packer_)
    plan.packs ? packer_->pack(plan.snapshotted)
               : packer_->rebase(staging.device(), plan.snapshotted);
  staging_event_->record(Stream::kCompute);
  staging_event_->precede(Stream::kExchange);
  const auto download = [&](std::size_t begin, std::size_t end) {
    staging.download(Stream::kExchange, begin, end);
  };
  if (packer_ && plan.packs) {
    packer_->download(Stream::kExchange, plan.snapshotted);
    const std::vector<Variable>& variables = pipeline_->variables();
    for (std::size_t i = 0; i < variables.size(); ++i) {
      if (plan.snapshotted.contains(i) && variables[i].options.policy == Policy::kAveraged)
        download(variables[i].offset, variables[i].offset + variables[i].size);
    }
  } else {
    pipeline_->each_exchanged(plan.snapshotted, download);
  }
  staging_event_->record(Stream::kExchange);
}

const float* NativeReplica::offer_packing(const sync::PackedChanges& layout) {
  if (device().shares_host_memory()) return nullptr;
  return packer_.emplace(device(), layout, staging_.front(), arena_size_).host_words();
}

bool NativeReplica::staging_arrived(sync::GroupSet groups, bool wait) {
  for (kernels::Event* event : {groups[sync::kTables] ? rows_event_.get() : nullptr,
                                groups[sync::kWeights] ? staging_event_.get() : nullptr}) {
    if (event == nullptr || event->reached()) continue;
    if (!wait) return false;
    event->wait();
  }
  return true;
}

void NativeReplica::store_staging(const sync::Transfer& exchange, bool whole) {
  if (exchange.due[sync::kTables] && rows_event_) {
    rows_.upload(Stream::kExchange, whole);
    rows_event_->record(Stream::kExchange);
  }
  if (!exchange.due[sync::kWeights]) return;
  pipeline_->each_exchanged(exchange.fragment, [&](std::size_t begin, std::size_t end) {
    parts_.front().staging().upload(Stream::kExchange, begin, end);
  });
  if (next_center_copy_.data() != nullptr) {
    device().copy(next_center_copy_.data(), center_copy_.data(), arena_size_ * sizeof(float),
                  Stream::kExchange);
  }
  staging_event_->record(Stream::kExchange);
}

void NativeReplica::hand_out_staging(sync::Fragment fragment) {
  if (packer_) packer_->subtract_staging(fragment);
  pipeline_->each_exchanged(fragment, [&](std::size_t begin, std::size_t end) {
    broadcast(shifted(staging_, begin), end - begin);
  });
  hand_out_center_copy(next_center_copy_.data() != nullptr ? next_center_copy_.data()
                                                           : center_copy_.data());
}

void NativeReplica::hand_out_center_copy(const float* from) {
  if (center_copies_.front() == nullptr) return;
  device().copy(center_copies_.front(), from, arena_size_ * sizeof(float), Stream::kCompute);
  broadcast(center_copies_, arena_size_);
}

void NativeReplica::reset_measures() {
  for (DeviceReplica& part : parts_) part.reset_measures();
}

Measures NativeReplica::measures(bool wait) {
  Measures all;
  for (DeviceReplica& part : parts_) {
    const Measures& own = part.measures(wait);
    all.score.loss_sum += own.score.loss_sum * loss_factor_;
    all.score.correct += own.score.correct;
    all.squared_norms += own.squared_norms;
    all.samples += own.samples;
    all.norms += own.norms;
  }
  return all;
}

void NativeReplica::fetch_weights() {
  parts_.front().weights().download(Stream::kCompute);
  synchronize();
}

void NativeReplica::store_weights() {
  parts_.front().weights().upload(Stream::kCompute);
  broadcast(weights_, arena_size_);
  rows_.adopt(weights().data());
  if (packer_) packer_->rebase(weights_.front());
  std::copy_n(weights().begin(), host().center_copy.size(), center_copy_.data());
  hand_out_center_copy(center_copy_.data());
  synchronize();
}

std::vector<float> NativeReplica::fetch_state() {
  std::vector<float> state(slots().size() * arena_size_);
  if (state.empty()) return state;
  synchronize();  // A copy to unpinned memory would do this itself, with no deadline.
  device().copy(state.data(), state_.front(), state.size() * sizeof(float), Stream::kCompute);
  synchronize();
  return state;
}

void NativeReplica::store_state(std::span<const float> state, std::int64_t steps) {
  time_.number = steps;
  if (state.empty()) return;
  synchronize();
  device().copy(state_.front(), state.data(), state.size_bytes(), Stream::kCompute);
  broadcast(state_, state.size());
  synchronize();
}

void NativeReplica::reset_state() {
  const bool is_in_place = parts_.size() == 1 && device().shares_host_memory();
  std::vector<float> state(is_in_place ? 0 : slots().size() * arena_size_);
  const std::vector<Variable>& variables = pipeline_->variables();
  for (std::size_t slot = 0; slot < slots().size(); ++slot) {
    float* arena = (is_in_place ? state_.front() : state.data()) + slot * arena_size_;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      const Slot* own = pipeline_->slot_of(i, slot);
      std::fill(arena + variables[i].offset,
                arena + (i + 1 < variables.size() ? variables[i + 1].offset : arena_size_),
                own != nullptr ? own->initial_value : 0);
    }
  }
  store_state(state, 0);
}

void NativeReplica::broadcast(std::span<float* const> arrays, std::size_t count) {
  if (group_.collective) group_.collective->broadcast(arrays, count);
}

std::span<float* const> NativeReplica::shifted(std::span<float* const> arenas, std::size_t offset) {
  for (std::size_t i = 0; i < arenas.size(); ++i) shifted_[i] = arenas[i] + offset;
  return shifted_;
}

void NativeReplica::synchronize() {
  for (const DeviceReplica& part : parts_) part.device().synchronize();
}

}  // namespace easgd::worker
