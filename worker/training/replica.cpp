#include "worker/training/replica.h"

#include <algorithm>

#include "easgd/base/random.h"
#include "worker/models/device_model.h"

namespace easgd::worker {
namespace {

using kernels::Stream;

constexpr std::size_t kLine = 64;
/// How many steps the host may run ahead of a device with its own memory.
constexpr std::size_t kStepsAhead = 4;

}  // namespace

Replica::Input::Input(kernels::Device& device, const ReplicaShape& shape)
    : samples_offset(kLine + (shape.batch_size * sizeof(std::int32_t) + kLine - 1) / kLine * kLine),
      block(device, samples_offset + shape.batch_size * shape.sample_size * sizeof(float)),
      uploaded(device.make_event()),
      consumed(device.make_event()) {}

Replica::Input::View Replica::Input::view(std::byte* start) const {
  return {reinterpret_cast<Scalars*>(start), reinterpret_cast<std::int32_t*>(start + kLine),
          reinterpret_cast<float*>(start + samples_offset)};
}

Replica::Replica(kernels::Device& device, std::unique_ptr<Model> model,
                 std::unique_ptr<Optimizer> optimizer, const ReplicaShape& shape)
    : device_(&device),
      shape_(shape),
      model_(std::move(model)),
      optimizer_(std::move(optimizer)),
      fused_(dynamic_cast<const FusedOptimizer*>(optimizer_.get())),
      slots_(optimizer_->slots()),
      weights_(device, shape.arena_size),
      gradients_(device, shape.arena_size),
      state_(device, slots_.size() * shape.arena_size),
      staging_(device, shape.arena_size),
      staging_event_(device.make_event()),
      device_score_(device, 1),
      score_event_(device.make_event()) {
  prepare_model(*model_, device, shape.batch_size, true);
  while (inputs_.size() < (device.shares_host_memory() ? 1 : kStepsAhead)) {
    inputs_.emplace_back(device, shape);
  }
  std::vector<float> state;
  for (const Slot& slot : slots_) {
    state_spans_.emplace_back(state_.data() + state.size(), shape.arena_size);
    state.insert(state.end(), shape.arena_size, slot.initial_value);
  }
  store_state(state, 0);
}

void Replica::compute_gradients(Batches& batches) {
  ++steps_;
  const Input& input = inputs_[steps_ % inputs_.size()];
  if (!input.uploaded->reached()) input.uploaded->wait();  // Only when the host is a ring ahead.
  const Input::View host = input.host();
  *host.scalars = {Random(shape_.seed, steps_).next(),
                   fused_ != nullptr ? fused_->rate(steps_) : 0};
  batches.next(host.samples, {host.labels, static_cast<std::size_t>(shape_.batch_size)});

  input.consumed->precede(Stream::kInput);
  input.block.upload(Stream::kInput);
  input.uploaded->record(Stream::kInput);
  input.uploaded->precede(Stream::kCompute);
  const Input::View remote = input.device();
  model_->run({shape_.batch_size, remote.samples, remote.labels, weights_.device(),
               gradients_.data(), &remote.scalars->random_key, device_score_.device()});
  samples_ += shape_.batch_size;
}

void Replica::update(kernels::ElasticPass elastic) {
  const Input& input = inputs_[steps_ % inputs_.size()];
  if (fused_ != nullptr) {
    kernels::Update update{.rule = fused_->rule(),
                           .gradients = gradients_.data(),
                           .rate = &input.device().scalars->rate};
    for (std::size_t i = 0; i < slots_.size(); ++i) update.slots.at(i) = state_spans_[i].data();
    run_update(update, elastic);
  } else {
    optimizer_->step({weights(), {gradients_.data(), shape_.arena_size}, state_spans_, steps_});
    apply(elastic);
  }
  input.consumed->record(Stream::kCompute);
}

void Replica::apply(kernels::ElasticPass elastic) {
  if (elastic.apply || elastic.snapshot) run_update({}, elastic);
}

void Replica::run_update(kernels::Update update, kernels::ElasticPass elastic) {
  update.count = shape_.arena_size;
  update.weights = weights_.device();
  update.staging = staging_.device();
  update.elastic = elastic;
  if (elastic.apply) staging_event_->precede(Stream::kCompute);
  device_->update(update);
  if (!elastic.snapshot) return;
  staging_event_->record(Stream::kCompute);
  staging_event_->precede(Stream::kExchange);
  staging_.download(Stream::kExchange);
  staging_event_->record(Stream::kExchange);
}

bool Replica::snapshot_arrived(bool wait) {
  if (staging_event_->reached()) return true;
  if (wait) staging_event_->wait();
  return wait;
}

void Replica::store_staging() {
  staging_.upload(Stream::kExchange);
  staging_event_->record(Stream::kExchange);
}

const Replica::RunningScore& Replica::score(bool wait) {
  if (wait || samples_requested_ == score_.samples) {
    device_score_.download(Stream::kCompute);
    score_event_->record(Stream::kCompute);
    samples_requested_ = samples_;
  }
  if (wait) score_event_->wait();
  if (score_event_->reached()) score_ = {device_score_.host().front(), samples_requested_};
  return score_;
}

void Replica::fetch_weights() {
  weights_.download(Stream::kCompute);
  device_->synchronize();
}

void Replica::store_weights() {
  weights_.upload(Stream::kCompute);
  device_->synchronize();
}

std::vector<float> Replica::fetch_state() {
  std::vector<float> state(slots_.size() * shape_.arena_size);
  if (state.empty()) return state;
  device_->copy(state.data(), state_.data(), state.size() * sizeof(float), Stream::kCompute);
  device_->synchronize();
  return state;
}

void Replica::store_state(std::span<const float> state, std::int64_t steps) {
  if (!state.empty())
    device_->copy(state_.data(), state.data(), state.size_bytes(), Stream::kCompute);
  device_->synchronize();
  steps_ = steps;
}

}  // namespace easgd::worker
