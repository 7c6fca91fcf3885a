#include "python/native/lent_replica.h"

#include <algorithm>

#include "easgd/error.h"
#include "easgd/metrics/trace.h"

namespace easgd::python {

namespace nb = nanobind;

LentReplica::LentReplica(nb::object replica, std::size_t arena_size, bool keeps_center_copy)
    : replica_(std::move(replica)),
      weights_(nb::cast<Arena>(replica_.attr("weights"), false)),
      staging_(nb::cast<Arena>(replica_.attr("staging"), false)),
      center_copy_(keeps_center_copy ? arena_size : 0) {
  if (weights_.size() != arena_size || staging_.size() != arena_size)
    throw InputError("the replica's arenas are not of the registry's size");
}

void LentReplica::call(const char* method) const {
  const nb::gil_scoped_acquire gil;
  replica_.attr(method)();
}

void LentReplica::add_loss(double loss, double accuracy, std::uint64_t samples) {
  measures_.samples += samples;
  measures_.score.loss_sum += loss * static_cast<double>(samples);
  measures_.score.correct += accuracy * static_cast<double>(samples);
}

void LentReplica::pass(kernels::ElasticPass elastic) {
  if (!elastic.apply && !elastic.snapshot) return;
  const trace::Span span(trace::Track::kSteps, "update");
  if (elastic.apply) call("subtract_staging");
  if (elastic.snapshot) call("take_snapshot");
}

void LentReplica::store_weights() {
  std::copy_n(weights_.data(), center_copy_.size(), center_copy_.begin());
  call("store_weights");
}

bool LentReplica::snapshot_arrived(bool wait) {
  const nb::gil_scoped_acquire gil;
  return nb::cast<bool>(replica_.attr("snapshot_arrived")(wait));
}

}  // namespace easgd::python
