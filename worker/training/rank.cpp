#include "worker/training/rank.h"

#include "easgd/base/random.h"
#include "worker/models/device_model.h"

namespace easgd::worker {
namespace {

using kernels::ElasticPass;
using kernels::Stream;

constexpr std::size_t kLine = 256;
/// How many steps the host may run ahead of a device with its own memory.
constexpr std::size_t kStepsAhead = 3;

std::size_t index_of(ElasticPass elastic) {
  return (elastic.apply ? 1 : 0) + (elastic.snapshot ? 2 : 0);
}

}  // namespace

Rank::Rank(kernels::Device& device, std::unique_ptr<Model> model, Optimizer& optimizer,
           const RankShape& shape, bool first)
    : device_(&device),
      shape_(shape),
      model_(std::move(model)),
      optimizer_(&optimizer),
      fused_(dynamic_cast<const FusedOptimizer*>(&optimizer)),
      weights_(device, shape.arena_size, first),
      staging_(device, shape.arena_size, first),
      gradients_(device, shape.arena_size),
      slots_(optimizer.slots().size()),
      sums_(device, 1),
      sums_arrived_(device.make_event()) {
  state_ = {device, slots_.size() * shape.arena_size};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    slots_[i] = {state_.data() + i * shape.arena_size, shape.arena_size};
  }
  prepare_model(*model_, device, shape.rows, true);
  while (inputs_.size() < (device.shares_host_memory() ? 1 : kStepsAhead)) add_input();
}

void Rank::add_input() {
  const std::size_t bytes = samples_offset() + shape_.rows * shape_.sample_size * sizeof(float);
  inputs_.push_back({{*device_, bytes}, device_->make_event(), device_->make_event()});
  Input& made = inputs_.back();
  const Input::View view = view_of(made.block.device());
  const Pass batch{shape_.rows,           view.samples, view.labels,
                   weights_.device(),     gradients(),  &view.scalars->random_key,
                   &sums_.device()->score};
  made.backpropagate = device_->repeatable([this, batch] { model_->run(batch); });
  if (fused_ == nullptr) return;
  for (const ElasticPass elastic :
       {ElasticPass{false, false}, {true, false}, {false, true}, {true, true}}) {
    kernels::Update update = pass(elastic);
    update.rule = fused_->rule();
    update.gradients = gradients();
    update.rate = &view.scalars->rate;
    for (std::size_t i = 0; i < slots_.size(); ++i) update.slots.at(i) = slots_[i].data();
    made.updates.at(index_of(elastic)) =
        device_->repeatable([this, update] { device_->update(update); });
  }
}

std::size_t Rank::samples_offset() const {
  return kLine + (shape_.rows * sizeof(std::int32_t) + kLine - 1) / kLine * kLine;
}

Rank::Input::View Rank::view_of(std::byte* block) const {
  return {reinterpret_cast<Input::Scalars*>(block), reinterpret_cast<std::int32_t*>(block + kLine),
          reinterpret_cast<float*>(block + samples_offset())};
}

kernels::Update Rank::pass(ElasticPass elastic) const {
  return {.count = shape_.arena_size,
          .weights = weights_.device(),
          .staging = staging_.device(),
          .elastic = elastic};
}

void Rank::compute_gradients(Batches& batches, std::int64_t step) {
  step_ = step;
  const Input& next = input();
  if (!next.consumed->reached()) next.consumed->wait();
  const Input::View host = view_of(next.block.host().data());
  *host.scalars = {Random(shape_.seed, step).next(), fused_ != nullptr ? fused_->rate(step) : 0};
  batches.next(host.samples, {host.labels, static_cast<std::size_t>(shape_.rows)});

  next.block.upload(Stream::kInput);
  next.uploaded->record(Stream::kInput);
  next.uploaded->precede(Stream::kCompute);
  next.backpropagate();
  enqueued_.samples += shape_.rows;
}

void Rank::measure_norm() {
  device_->add_squares(gradients(), shape_.arena_size, &sums_.device()->squared_norms);
  ++enqueued_.norms;
}

void Rank::update(ElasticPass elastic) {
  if (fused_ != nullptr) {
    input().updates.at(index_of(elastic))();
  } else {
    optimizer_->step({weights_.host(), {gradients(), shape_.arena_size}, slots_, step_});
    apply(elastic);
  }
  input().consumed->record(Stream::kCompute);
}

void Rank::apply(ElasticPass elastic) {
  if (elastic.apply || elastic.snapshot) device_->update(pass(elastic));
}

const Measures& Rank::measures(bool wait) {
  if (wait || requested_.samples == arrived_.samples) {
    sums_.download(Stream::kCompute);
    sums_arrived_->record(Stream::kCompute);
    requested_ = enqueued_;
  }
  if (wait) sums_arrived_->wait();
  if (sums_arrived_->reached()) {
    const Measures& sums = sums_.host().front();
    arrived_ = {sums.score, sums.squared_norms, requested_.samples, requested_.norms};
  }
  return arrived_;
}

}  // namespace easgd::worker
