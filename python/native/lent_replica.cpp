#include "python/native/lent_replica.h"

#include "easgd/error.h"
#include "easgd/metrics/trace.h"

namespace easgd::python {

namespace nb = nanobind;

namespace {

/// An `easgd._replica.Timer`. It is destroyed with the GIL held.
class LentTimer final : public kernels::Timer {
 public:
  explicit LentTimer(nb::object timer) : timer_(std::move(timer)) {}

  void start() override {
    const nb::gil_scoped_acquire gil;
    timer_.attr("start")();
  }
  void stop() override {
    const nb::gil_scoped_acquire gil;
    timer_.attr("stop")();
  }
  std::optional<double> seconds() override {
    const nb::gil_scoped_acquire gil;
    const nb::object seconds = timer_.attr("seconds")();
    return seconds.is_none() ? std::nullopt : std::optional(nb::cast<double>(seconds));
  }

 private:
  nb::object timer_;
};

}  // namespace

worker::Replica::Arenas arenas_of(nb::handle replica, std::size_t arena_size,
                                  bool keeps_center_copy) {
  const auto named = [&](const char* name) {
    const auto arena = nb::cast<Arena>(replica.attr(name), false);
    if (arena.size() != arena_size)
      throw InputError("the replica's arenas are not of the registry's size");
    return std::span(arena.data(), arena.size());
  };
  return {named("weights"), named("staging"),
          keeps_center_copy ? named("center_copy") : std::span<float>()};
}

LentReplica::LentReplica(nb::object replica, std::size_t arena_size, bool keeps_center_copy)
    : replica_(std::move(replica)), arenas_(arenas_of(replica_, arena_size, keeps_center_copy)) {}

void LentReplica::call(const char* method) const {
  const nb::gil_scoped_acquire gil;
  replica_.attr(method)();
}

void LentReplica::call(const char* method, sync::Fragment fragment) const {
  const nb::gil_scoped_acquire gil;
  const nb::object range = nb::module_::import_("builtins").attr("range");
  replica_.attr(method)(range(fragment.first, fragment.end));
}

void LentReplica::call(const char* method, const std::string& path) const {
  const nb::gil_scoped_acquire gil;
  replica_.attr(method)(nb::bytes(path.c_str()));
}

void LentReplica::call_with(const char* method, float* arena) const {
  const nb::gil_scoped_acquire gil;
  nb::ndarray<nb::numpy, float> lent(arena, {arenas_.weights.size()}, replica_);
  replica_.attr(method)(lent.cast(nb::rv_policy::reference));
}

std::uint64_t LentReplica::hash_frozen(std::span<const Variable> /*variables*/) {
  const nb::gil_scoped_acquire gil;
  return nb::cast<std::uint64_t>(replica_.attr("hash_frozen")());
}

std::unique_ptr<kernels::Timer> LentReplica::make_timer() const {
  const nb::gil_scoped_acquire gil;
  nb::object timer = replica_.attr("make_timer")();
  if (timer.is_none()) return std::make_unique<kernels::HostTimer>();
  return std::make_unique<LentTimer>(std::move(timer));
}

void LentReplica::add_loss(double loss, double accuracy, std::uint64_t samples) {
  measures_.samples += samples;
  measures_.score.loss_sum += loss * static_cast<double>(samples);
  measures_.score.correct += accuracy * static_cast<double>(samples);
}

void LentReplica::pass(const worker::StepPlan& plan) {
  if (plan.apply.none() && plan.snapshot.none()) return;
  const trace::Span span(trace::Track::kSteps, "update");
  if (plan.apply.any()) call("subtract_staging", plan.applied);
  if (plan.snapshot.any()) call(plan.packs ? "pack_changes" : "take_snapshot", plan.snapshotted);
}

const float* LentReplica::offer_packing(const sync::PackedChanges& layout) {
  const nb::gil_scoped_acquire gil;
  nb::list runs;
  for (const auto& [variable, begin, count, first_word] : layout.runs)
    runs.append(nb::make_tuple(variable, begin, count, first_word));
  const nb::object words =
      replica_.attr("offer_packing")(layout.packing == kernels::Packing::kInt4 ? 4 : 2, runs);
  if (words.is_none()) return nullptr;
  words_ = nb::cast<Arena>(words, false);
  if (words_.size() != layout.words)
    throw Error("the replica's words are not of the layout's size");
  return words_.data();
}

void LentReplica::store_weights() {
  const nb::gil_scoped_acquire gil;
  replica_.attr("store_weights")(!arenas_.center_copy.empty());
}

bool LentReplica::staging_arrived(sync::GroupSet /*groups*/, bool wait) {
  const nb::gil_scoped_acquire gil;
  return nb::cast<bool>(replica_.attr("staging_arrived")(wait));
}

}  // namespace easgd::python
