#include "easgd/storage/checkpoints.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "easgd/base/file.h"
#include "easgd/base/folders.h"
#include "easgd/base/log.h"
#include "easgd/base/object_store.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/variables/layout.h"

namespace easgd {
namespace {

constexpr const char* kCenterFile = "/center.safetensors";
constexpr const char* kManifestFile = "/manifest.json";
constexpr const char* kPinFile = "/pinned";

std::string slot_file(const std::string& folder, const std::string& slot) {
  return fmt::format("{}/{}.safetensors", folder, slot);
}

std::vector<Variable> only(bool frozen, std::vector<Variable> variables) {
  std::erase_if(variables, [&](const Variable& each) { return is_frozen(each) != frozen; });
  return variables;
}

}  // namespace

std::vector<std::int64_t> Checkpoints::numbers() const {
  std::vector<std::int64_t> found;
  for (const std::string& name : names_in(folder_)) {
    const auto number = parse_integer(name);
    if (number && name == name_of(path_of(*number))) found.push_back(*number);
  }
  std::sort(found.rbegin(), found.rend());
  return found;
}

std::string Checkpoints::path_of(std::int64_t number) const {
  return fmt::format("{}/{:08}", folder_, number);
}

std::string Checkpoints::frozen_file(std::uint64_t hash) const {
  return fmt::format("{}/frozen-{:016x}.safetensors", folder_, hash);
}

std::string Checkpoints::fresh_row_file() { return fmt::format("rows-{:016x}.bin", fresh_id()); }

std::deque<RowFile> Checkpoints::open_rows(const std::vector<std::string>& names) const {
  const auto outline = [](const tables::ServerTable& table) {
    return std::tuple(table.name, table.width, table.record_bytes());
  };
  std::deque<RowFile> chain;
  for (const std::string& name : names) {
    const RowFile& file = chain.emplace_back(row_file(name));
    if (!std::ranges::equal(file.tables(), chain.front().tables(), {}, outline, outline))
      throw InputError(row_file(name) + " is damaged: it is of other tables than the file before");
  }
  return chain;
}

std::vector<std::string> Checkpoints::weight_files(const std::string& folder,
                                                   const Manifest& manifest) const {
  if (manifest.frozen_hash == 0) return {folder + kCenterFile};
  return {folder + kCenterFile, frozen_file(manifest.frozen_hash)};
}

std::int64_t Checkpoints::add(const FolderClaim& claim, const Manifest& manifest,
                              const std::vector<Variable>& variables, const float* center,
                              const Metadata& metadata, const ShardState& state,
                              const Extras& extras, bool is_first) const {
  claim.check();
  const std::vector<std::int64_t> older = numbers();
  // In a store, one write of a lost holder may yet land, and must not land in this checkpoint.
  const bool leaves_gap = is_url(folder_) && claim.follows_a_loss() && is_first;
  const std::int64_t number =
      (older.empty() ? 1 : older.front() + 1) + (leaves_gap ? static_cast<int>(claim.term()) : 0);
  const std::string path = path_of(number);
  const auto save = [&](const std::string& file, const Tensors& tensors, const Metadata& own) {
    claim.publish(file, [&](const std::string& draft) { save_tensors(draft, tensors, own); });
  };
  const std::vector<Variable> unfrozen = only(false, variables);
  Manifest whole = manifest;
  whole.slots.clear();
  try {
    for (const std::string& folder : {folder_, path}) ::mkdir(folder.c_str(), 0777);
    if (const std::string file = frozen_file(manifest.frozen_hash);
        manifest.frozen_hash != 0 && !file_exists(file))
      save(file, tensors_in(only(true, variables), center), {});
    Tensors tensors = tensors_in(unfrozen, center);
    Metadata noted = metadata;
    add_extras(extras, tensors, noted);
    save(path + kCenterFile, tensors, noted);
    for (const auto& [slot, values] : state) {
      save(slot_file(path, slot), tensors_in(unfrozen, values.data()), {});
      whole.slots.push_back(slot);
    }
    claim.publish(path + kManifestFile, manifest_text(whole));
  } catch (const Error&) {
    remove(claim, number);
    throw;
  } catch (const ClaimLost&) {
    ::rmdir(path.c_str());  // If it is empty.
    throw;
  }
  return number;
}

void Checkpoints::remove(const FolderClaim& claim, std::int64_t number) const {
  claim.remove(path_of(number) + kManifestFile);
  claim.remove(path_of(number));
}

void Checkpoints::prune(const FolderClaim& claim, std::size_t keep) const {
  std::size_t kept = 0;
  for (const std::int64_t number : numbers()) {
    const bool is_whole = file_exists(path_of(number) + kManifestFile);
    if (!is_whole || (++kept > keep && !file_exists(path_of(number) + kPinFile)))
      remove(claim, number);
  }
  prune_shared(claim);
}

void Checkpoints::prune_shared(const FolderClaim& claim) const {
  std::vector<std::string> unused;
  for (const std::string& name : names_in(folder_)) {
    if (name.starts_with("frozen-") || name.starts_with("rows-"))
      unused.push_back(folder_ + "/" + name);
  }
  if (unused.empty()) return;
  try {
    for (const std::int64_t number : numbers()) {
      const Manifest manifest = read_manifest(path_of(number) + kManifestFile);
      std::erase(unused, frozen_file(manifest.frozen_hash));
      for (const std::string& name : manifest.row_files) std::erase(unused, row_file(name));
    }
  } catch (const InputError&) {  // Whoever mends that manifest may need any of them.
    return;
  }
  for (const std::string& file : unused) claim.remove(file);
}

std::optional<std::int64_t> Checkpoints::pin(const FolderClaim& claim,
                                             std::uint64_t most_steps) const {
  for (const std::int64_t number : numbers()) {
    try {
      if (read_manifest(path_of(number) + kManifestFile).work.steps > most_steps) continue;
      claim.publish(path_of(number) + kPinFile, "");
      return number;
    } catch (const Error&) {  // An earlier one will do.
    }
  }
  return std::nullopt;
}

std::optional<std::int64_t> Checkpoints::newest() const {
  for (const std::int64_t number : numbers()) {
    if (file_exists(path_of(number) + kManifestFile)) return number;
  }
  return std::nullopt;
}

std::string Checkpoints::center_file(std::int64_t number) const {
  return path_of(number) + kCenterFile;
}

std::optional<std::int64_t> Checkpoints::first_pinned() const {
  std::optional<std::int64_t> first;
  for (const std::int64_t number : numbers()) {
    if (file_exists(path_of(number) + kPinFile)) first = number;
  }
  return first;
}

std::optional<Manifest> Checkpoints::load(const std::vector<Variable>& variables, float* center,
                                          const ShardState& state, const Extras& extras) const {
  return first_sound(numbers(), [&](const std::string& folder, const Manifest& manifest) {
    load_tensors(weight_files(folder, manifest), variables, center, extras);
    for (const auto& [slot, values] : state) {
      if (std::ranges::count(manifest.slots, slot) == 0) continue;
      // A slot lacks what was frozen then, which need not be what is now.
      const std::string file = slot_file(folder, slot);
      const std::vector<std::string> names = open_safetensors(file)->names();
      std::vector<Variable> held = variables;
      std::erase_if(held, [&](const Variable& each) {
        return manifest.frozen_hash != 0 && !std::ranges::binary_search(names, each.name);
      });
      load_tensors({file}, held, values.data(), extras);
    }
  });
}

std::optional<Checkpoints::Found> Checkpoints::find(std::optional<std::int64_t> number,
                                                    bool verifies_rows) const {
  Found found;
  const auto read = [&](const std::string& folder, const Manifest& manifest) {
    found = {weight_files(folder, manifest), manifest};
    for (const std::string& file : found.weight_files) read_metadata(file);
    for (const std::string& slot : manifest.slots) found.slot_files[slot] = slot_file(folder, slot);
  };
  return first_sound(number ? std::vector{*number} : numbers(), read, verifies_rows)
             ? std::optional(found)
             : std::nullopt;
}

std::optional<Manifest> Checkpoints::first_sound(const std::vector<std::int64_t>& candidates,
                                                 const Read& read, bool verifies_rows) const {
  bool any_damaged = false;
  std::optional<std::string> mismatch;
  for (const std::int64_t number : candidates) {
    const std::string path = path_of(number);
    if (!file_exists(path + kManifestFile)) continue;  // Its writer was cut off.
    std::optional<Manifest> manifest;
    try {
      read(path, *(manifest = read_manifest(path + kManifestFile)));
      for (const RowFile& file : open_rows(manifest->row_files)) {
        if (verifies_rows) file.verify();
      }
      if (mismatch) log::warning(*mismatch + ", so it is taken to be damaged");
      return manifest;
    } catch (const TensorMismatch& failure) {
      // The first files' checksums did not cover their names.
      if (!mismatch) mismatch = failure.what();
    } catch (const InputError& failure) {
      if (!manifest && dynamic_cast<const LaterFormat*>(&failure) != nullptr) throw;
      log::warning(failure.what());
      any_damaged = true;
    }
  }
  if (mismatch) throw InputError(*mismatch + ". Restore the model, or name another --run-dir");
  if (any_damaged) {
    throw InputError(fmt::format(
        "every checkpoint in {} is damaged; restore one, or name another --run-dir", folder_));
  }
  return std::nullopt;
}

}  // namespace easgd
