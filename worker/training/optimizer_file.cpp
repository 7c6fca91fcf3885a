#include "worker/training/optimizer_file.h"

#include <cfloat>

#include "easgd/base/file.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/storage/safetensors.h"
#include "kernels/cpu/flat.h"

namespace easgd::worker {
namespace {

constexpr const char* kFormat = "1";

std::vector<Variable> slot_variables(const Layout& layout, const std::vector<Slot>& slots) {
  std::vector<Variable> variables;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    for (Variable variable : layout.variables()) {
      variable.name += "/" + slots[slot].name;
      variable.offset += slot * layout.arena_size();
      variables.push_back(std::move(variable));
    }
  }
  return variables;
}

}  // namespace

void save_optimizer(const std::string& path, const Layout& layout, Replica& replica) {
  const std::vector<float> state = replica.fetch_state();
  if (!kernels::cpu::all_within(state.data(), state.size(), FLT_MAX)) return;
  try {
    make_folder(path.substr(0, path.rfind('/')));
    save_tensors(path, slot_variables(layout, replica.slots()), state.data(),
                 {{"easgd_format", kFormat}, {"steps", std::to_string(replica.steps())}});
  } catch (const Error& failure) {
    log::warning(std::string("the optimizer's state was not saved: ") + failure.what());
  }
}

void restore_optimizer(const std::string& path, const Layout& layout, Replica& replica) {
  if (!file_exists(path)) return;
  std::vector<float> state = replica.fetch_state();
  try {
    Metadata metadata = load_tensors(path, slot_variables(layout, replica.slots()), state.data());
    const auto steps = parse_integer(metadata["steps"]);
    if (metadata["easgd_format"] != kFormat || !steps || *steps < 0) {
      throw InputError(path + " is not of a format that this release reads");
    }
    replica.store_state(state, *steps);
  } catch (const TensorMismatch&) {
    log::warning("the optimizer starts afresh: " + path + " holds the state of another one");
  } catch (const InputError& failure) {
    log::warning(std::string("the optimizer starts afresh: ") + failure.what());
  }
}

}  // namespace easgd::worker
