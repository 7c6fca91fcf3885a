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

Rank::Rank(kernels::Device& device, std::unique_ptr<Model> model, const Descent& descent,
           const RankShape& shape, bool first)
    : device_(&device),
      shape_(shape),
      model_(std::move(model)),
      descent_(&descent),
      weights_(device, shape.arena_size, first),
      staging_(device, shape.arena_size, first),
      gradients_(device, shape.arena_size),
      squared_norm_(device, 1),
      slots_(descent.slots().size()),
      sums_(device, 1),
      sums_arrived_(device.make_event()) {
  state_ = {device, slots_.size() * shape.arena_size};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    slots_[i] = {state_.data() + i * shape.arena_size, shape.arena_size};
  }
  if (descent.rho() > 0) center_copy_ = {device, shape.arena_size};
  memory_ = {weights_.device(), gradients(), staging_.device(),
             center_copy(),     slots_,      squared_norm_.data()};
  if (!model_) return;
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
  if (!descent_->is_replayable()) return;
  const StepTime live{.live_rates = &view.scalars->rates};
  for (const ElasticPass elastic :
       {ElasticPass{false, false}, {true, false}, {false, true}, {true, true}}) {
    made.updates.at(index_of(elastic)) = device_->repeatable(
        [this, live, elastic] { descent_->run(*device_, memory_, live, elastic); });
  }
}

std::size_t Rank::samples_offset() const {
  return kLine + (shape_.rows * sizeof(std::int32_t) + kLine - 1) / kLine * kLine;
}

Rank::Input::View Rank::view_of(std::byte* block) const {
  return {reinterpret_cast<Input::Scalars*>(block), reinterpret_cast<std::int32_t*>(block + kLine),
          reinterpret_cast<float*>(block + samples_offset())};
}

void Rank::compute_gradients(Batches& batches, const StepTime& time) {
  ++turn_;
  const Input& next = input();
  if (!next.consumed->reached()) next.consumed->wait();
  const Input::View host = view_of(next.block.host().data());
  *host.scalars = {Random(shape_.seed, time.number).next(), descent_->rates(time)};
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

void Rank::update(const StepTime& time, ElasticPass elastic, std::span<const GradientRows> rows) {
  if (model_ && descent_->is_replayable()) {
    input().updates.at(index_of(elastic))();
  } else {
    descent_->run(*device_, memory_, time, elastic, rows);
  }
  if (model_) input().consumed->record(Stream::kCompute);
}

void Rank::reset_measures() {
  device_->clear(sums_.device(), sizeof(Measures));
  enqueued_ = requested_ = arrived_ = {};
  measures(true);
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
