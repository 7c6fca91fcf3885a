// A trainer's optimizer state, format 1: a tensor `VARIABLE/SLOT` for each, and the step count.

#include <cfloat>

#include "easgd/base/file.h"
#include "easgd/base/log.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"
#include "easgd/storage/safetensors.h"
#include "kernels/cpu/flat.h"
#include "worker/native/native_replica.h"

namespace easgd::worker {
namespace {

constexpr const char* kFormat = "1";

std::vector<Variable> slot_variables(const OptimizerPipeline& pipeline, std::size_t arena_size) {
  const std::vector<Slot>& slots = pipeline.slots();
  std::vector<Variable> variables;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    for (std::size_t i = 0; i < pipeline.variables().size(); ++i) {
      const Slot* own = pipeline.slot_of(i, slot);
      if (own == nullptr) continue;
      Variable variable = pipeline.variables()[i];
      variable.name += "/" + own->name;
      variable.offset += slot * arena_size;
      variables.push_back(std::move(variable));
    }
  }
  return variables;
}

}  // namespace

void NativeReplica::save_state(const std::string& path) {
  // A large table's state is not copied where it need not be.
  const std::vector<float> fetched =
      device().shares_host_memory() ? std::vector<float>() : fetch_state();
  const std::span<const float> state(fetched.empty() ? state_.front() : fetched.data(),
                                     slots().size() * arena_size_);
  if (!kernels::cpu::all_within(state.data(), state.size(), FLT_MAX)) return;
  try {
    const store::Impatient impatient;
    make_folder(path.substr(0, path.rfind('/')));
    save_tensors(path, slot_variables(*pipeline_, arena_size_), state.data(),
                 {{"easgd_format", kFormat}, {"steps", std::to_string(steps())}});
  } catch (const Error& failure) {
    log::warning_once(std::string("the optimizer's state was not saved: ") + failure.what());
  }
}

void NativeReplica::restore_state(const std::string& path) {
  if (steps() > 0 || !file_exists(path)) return;
  std::vector<float> state = fetch_state();
  try {
    Metadata metadata = load_tensors(path, slot_variables(*pipeline_, arena_size_), state.data());
    const auto count = parse_integer(metadata["steps"]);
    if (metadata["easgd_format"] != kFormat || !count || *count < 0) {
      throw InputError(path + " is not of a format that this release reads");
    }
    store_state(state, *count);
  } catch (const TensorMismatch&) {
    log::warning("the optimizer starts afresh: " + path + " holds the state of another one");
  } catch (const InputError& failure) {
    log::warning(std::string("the optimizer starts afresh: ") + failure.what());
  }
}

}  // namespace easgd::worker
