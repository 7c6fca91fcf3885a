#include "worker/native/device_replica.h"

#include "easgd/base/invariant.h"
#include "easgd/base/random.h"

namespace easgd::worker {
namespace {

using kernels::ElasticPass;
using kernels::Stream;

constexpr std::size_t kLine = 256;
/// How many steps the host may run ahead of a device with its own memory.
constexpr std::size_t kStepsAhead = 3;

std::size_t whole_lines(std::size_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

std::size_t index_of(ElasticPass elastic) {
  return (elastic.apply ? 1 : 0) + (elastic.snapshot ? 2 : 0);
}

}  // namespace

DeviceReplica::DeviceReplica(kernels::Device& device, std::unique_ptr<Model> model,
                             const OptimizerPipeline& pipeline, const DeviceShare& shape,
                             bool first)
    : device_(&device),
      shape_(shape),
      model_(std::move(model)),
      device_model_(dynamic_cast<DeviceModel*>(model_.get())),
      pipeline_(&pipeline),
      weights_(device, shape.arena_size, first),
      staging_(device, shape.arena_size, first),
      gradients_(device, shape.arena_size),
      squared_norm_(device, 1),
      slots_(pipeline.slots().size()),
      sums_(device, 1),
      sums_arrived_(device.make_event()) {
  state_ = {device, slots_.size() * shape.arena_size};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    slots_[i] = {state_.data() + i * shape.arena_size, shape.arena_size};
  }
  if (pipeline.rho() > 0) center_copy_ = {device, shape.arena_size};
  memory_ = {weights_.device(), gradients(), staging_.device(),
             center_copy(),     slots_,      squared_norm_.data()};
  if (model_) prepare_model(*model_, device, shape.batch_size, true);
  if (device_model_ != nullptr) lookups_ = device_model_->lookups();
  for (const Lookup& lookup : lookups_) {
    const std::size_t ids = shape.batch_size * lookup.ids_a_sample;
    ends_.push_back(
        {ends_.back().ids + ids, ends_.back().values + shape.parts * ids * lookup.width});
    server_rows_.emplace_back(
        device, lookup.is_on_servers ? shape.table_period * shape.parts * ids * lookup.width : 0);
  }
  const bool pushes = first && !lookups_.empty() && lookups_.back().is_on_servers;
  row_gradients_.emplace(device, ends_.back().values, pushes);
  if (pushes) gradients_arrived_ = device.make_event();
  if (!model_) return;
  inputs_.reserve(kStepsAhead);  // Their work points into them.
  while (inputs_.size() < (device.shares_host_memory() ? 1 : kStepsAhead)) add_input();
}

void DeviceReplica::add_input() {
  const std::size_t bytes =
      ids_offset() +
      ends_.back().ids * (sizeof(std::uint32_t) + shape_.parts * sizeof(kernels::RowUse));
  inputs_.push_back({{*device_, bytes}, device_->make_event(), device_->make_event()});
  Input& made = inputs_.back();
  const Input::View view = view_of(made.block.device());
  const Pass batch{shape_.batch_size,     view.samples, view.labels,
                   weights_.device(),     gradients(),  &view.scalars->random_key,
                   &sums_.device()->score};
  for (std::size_t table = 0; table < lookups_.size(); ++table) {
    const auto ids = ids_in(made.block.device(), table);
    const auto uses = uses_in(made.block.device(), table);
    float* values = row_gradients_->device() + ends_[table].values;
    made.lookups.push_back({ids.data(), values + shape_.index * ids.size() * lookups_[table].width,
                            server_rows_[table].device()});
    const std::size_t before = lookups_[table].is_on_servers ? pipeline_->variables().size() : 0;
    made.rows.push_back({before + lookups_[table].index, uses.data(), uses.size(), values});
  }
  made.backpropagate = device_->repeatable(
      [this, batch, view, block = &made.block, lookups = std::span(made.lookups)] {
        if (store_) {  // So little goes up that it can be part of the graph.
          block->upload_by_kernel(Stream::kCompute, 0, samples_offset());
          store_->load({view.picks, static_cast<std::size_t>(shape_.batch_size)}, view.samples);
        }
        if (lookups.empty()) return model_->run(batch);
        if (shape_.parts > 1)
          device_->clear(row_gradients_->device(), row_gradients().size_bytes());
        device_model_->run_with(batch, lookups);
      });
  if (!pipeline_->is_replayable()) return;
  const StepTime live{.live_rates = view.scalars->rates.data()};
  for (const ElasticPass elastic :
       {ElasticPass{false, false}, {true, false}, {false, true}, {true, true}}) {
    made.updates.at(index_of(elastic)) =
        device_->repeatable([this, live, elastic, rows = std::span(made.rows)] {
          pipeline_->run(*device_, memory_, live, elastic, rows);
        });
  }
}

std::size_t DeviceReplica::picks_offset() const {
  return kLine + whole_lines(shape_.batch_size * sizeof(std::int32_t));
}

std::size_t DeviceReplica::samples_offset() const {
  return picks_offset() + whole_lines(shape_.batch_size * sizeof(kernels::Pick));
}

std::size_t DeviceReplica::ids_offset() const {
  return samples_offset() + shape_.batch_size * shape_.sample_size * sizeof(float);
}

std::span<std::uint32_t> DeviceReplica::ids_in(std::byte* block, std::size_t table) const {
  auto* ids = reinterpret_cast<std::uint32_t*>(block + ids_offset());
  return {ids + ends_[table].ids, ids + ends_[table + 1].ids};
}

std::span<kernels::RowUse> DeviceReplica::uses_in(std::byte* block, std::size_t table) const {
  auto* uses = reinterpret_cast<kernels::RowUse*>(block + ids_offset() +
                                                  ends_.back().ids * sizeof(std::uint32_t));
  return {uses + shape_.parts * ends_[table].ids, uses + shape_.parts * ends_[table + 1].ids};
}

DeviceReplica::Input::View DeviceReplica::view_of(std::byte* block) const {
  return {reinterpret_cast<Input::Scalars*>(block), reinterpret_cast<std::int32_t*>(block + kLine),
          reinterpret_cast<kernels::Pick*>(block + picks_offset()),
          reinterpret_cast<float*>(block + samples_offset())};
}

bool DeviceReplica::may_wait_for(Feed& feed) const {
  return device_->shares_host_memory() ? !feed.is_ready(shape_.batch_size) : !store_;
}

void DeviceReplica::take_batch(Feed& feed, const StepTime& time) {
  ++turn_;
  const Input& next = input();
  if (!next.consumed->reached()) next.consumed->wait();
  const Input::View host = view_of(next.block.host().data());
  *host.scalars = {Random(shape_.seed, time.number).next(), pipeline_->rates(time)};
  const std::span labels(host.labels, static_cast<std::size_t>(shape_.batch_size));
  if (store_) return feed.picker()->pick({host.picks, labels.size()}, labels);
  invariant(feed.next(host.samples, labels) == labels.size(), "a step has its samples");
  for (std::size_t table = 0; table < lookups_.size() && !lookups_[table].is_on_servers; ++table)
    device_model_->find_rows(table, host.samples, host_ids(table), nullptr);
}

void DeviceReplica::take_rows(std::size_t table, std::span<const float> rows) {
  std::ranges::copy(rows, server_rows_[table].host().begin());
  server_rows_[table].upload_by_kernel(Stream::kCompute, 0, rows.size());
}

void DeviceReplica::fetch_gradients() {
  const auto first = std::ranges::find(lookups_, true, &Lookup::is_on_servers) - lookups_.begin();
  row_gradients_->download(Stream::kCompute, ends_[first].values, ends_.back().values);
  gradients_arrived_->record(Stream::kCompute);
  gradients_arrived_->wait();
}

void DeviceReplica::upload_batch() {
  if (store_) return;
  const Input& next = input();
  next.block.upload_by_kernel(Stream::kInput, 0, next.block.host().size());
  next.uploaded->record(Stream::kInput);
  next.uploaded->precede(Stream::kCompute);
}

void DeviceReplica::compute_gradients() {
  input().backpropagate();
  enqueued_.samples += shape_.batch_size;
}

void DeviceReplica::measure_norm() {
  double* sum = &sums_.device()->squared_norms;
  for (const auto [begin, end] : pipeline_->outside_tables())
    device_->add_squares(gradients() + begin, end - begin, sum);
  if (!lookups_.empty())
    device_->add_squares(row_gradients_->device(), row_gradients().size(), sum);
  ++enqueued_.norms;
}

void DeviceReplica::update(const StepTime& time, ElasticPass elastic,
                           std::span<const GradientRows> rows) {
  if (model_ && pipeline_->is_replayable()) {
    input().updates.at(index_of(elastic))();
  } else {
    pipeline_->run(*device_, memory_, time, elastic, model_ ? input().rows : rows);
  }
  if (model_) input().consumed->record(Stream::kCompute);
}

void DeviceReplica::reset_measures() {
  device_->clear(sums_.device(), sizeof(Measures));
  enqueued_ = requested_ = arrived_ = {};
  measures(true);
}

const Measures& DeviceReplica::measures(bool wait) {
  if (wait || requested_.samples == arrived_.samples) {
    sums_.download_by_kernel(Stream::kCompute);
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
