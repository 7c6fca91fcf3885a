#include "worker/chief/row_restorer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>

#include "easgd/storage/table_tensors.h"
#include "kernels/cpu/flat.h"

namespace easgd::worker {

RowRestorer::RowRestorer(tables::RowLinks& links, std::span<const tables::ServerTable> specs,
                         std::vector<std::optional<std::uint64_t>> empty)
    : links_(links), specs_(specs), empty_(std::move(empty)), waiting_(empty_.size()) {}

tables::Record* RowRestorer::add(std::uint32_t section, std::uint64_t id) {
  constexpr std::size_t kMostWaiting = std::size_t{16} << 20U;
  if (section != section_) {
    flush();
    section_ = section;
    record_bytes_ = tables::holds_rows(section) ? specs_[tables::table_of(section)].record_bytes()
                                                : sizeof(tables::Record);
  }
  const std::size_t server = tables::server_of(id, empty_.size());
  if (!empty_[server]) return nullptr;
  std::string& waiting = waiting_[server];
  if (waiting.size() >= std::min(protocol::kUsualRowBytes, kMostWaiting / empty_.size()))
    send(server);
  waiting.resize(waiting.size() + record_bytes_);
  return reinterpret_cast<tables::Record*>(&waiting[waiting.size() - record_bytes_]);
}

void RowRestorer::send(std::size_t server, bool is_last) {
  constexpr std::size_t kMostUnanswered = 4;
  std::string& waiting = waiting_[server];
  if (!empty_[server] || (waiting.empty() && !is_last)) return;
  const auto count = static_cast<std::uint32_t>(waiting.size() / record_bytes_);
  links_.submit(
      server,
      {.operation = protocol::RowOperation::kRestore,
       .step = step_,
       .is_last = is_last,
       .incarnation = *empty_[server],
       .pieces = {{protocol::RowPiece::Kind::kRecords, section_, count}},
       .payload = protocol::Payload::copy_of(waiting.data(), waiting.size() / sizeof(float))},
      [server](const protocol::RowReply& reply) {
        if (reply.outcome != protocol::RowReply::Outcome::kDone)
          throw tables::RowsUnavailable(fmt::format("server {} has restarted", server));
      });
  waiting.clear();
  links_.drain(kMostUnanswered);
}

void RowRestorer::flush() {
  for (std::size_t server = 0; server < empty_.size(); ++server) send(server);
  links_.drain();
}

void RowRestorer::finish() {
  flush();
  for (std::size_t server = 0; server < empty_.size(); ++server) send(server, true);
  links_.drain();
}

void RowRestorer::send_chain(const std::deque<RowFile>& chain) {
  step_ = chain.back().step();
  std::string buffer;
  for (const RowFile& file : chain) {
    for (std::uint32_t section = 0; section < 2 * specs_.size(); ++section) {
      const tables::ServerTable& spec = specs_[tables::table_of(section)];
      const auto stored = std::ranges::find(file.tables(), spec.name, &tables::ServerTable::name);
      if (stored == file.tables().end() || stored->width != spec.width) continue;
      const auto from =
          static_cast<std::uint32_t>(2 * (stored - file.tables().begin()) + section % 2);
      std::vector<std::size_t> places;  // Of each slot among the stored ones.
      for (const Slot& slot : spec.slots)
        places.push_back(std::ranges::find(stored->slots, slot.name, &Slot::name) -
                         stored->slots.begin());
      for (std::size_t first = 0; first < file.count(from);) {
        const tables::Records records = file.read(from, first, buffer);
        first += records.size();
        for (std::size_t i = 0; i < records.size(); ++i) {
          // By the expiry that it was stored under, since a longer one must not bring it back.
          if (chain.back().tables()[tables::table_of(from)].has_expired(records[i], step_))
            continue;
          tables::Record* record = add(section, records[i].id);
          if (record == nullptr) continue;
          *record = records[i];
          if (!tables::holds_rows(section)) continue;
          float* out = std::copy_n(records[i].values(), spec.width, record->values());
          for (std::size_t slot = 0; slot < places.size(); ++slot) {
            out = places[slot] < stored->slots.size()
                      ? std::copy_n(records[i].values() + (1 + places[slot]) * spec.width,
                                    spec.width, out)
                      : std::fill_n(out, spec.width, spec.slots[slot].initial_value);
          }
        }
      }
    }
    flush();
  }
}

void RowRestorer::send_model(const std::string& path) {
  constexpr std::size_t kFloatsAtOnce = 1 << 18;
  const std::unique_ptr<ArrayFile> file = ArrayFile::open(path);
  std::vector<std::uint64_t> ids;
  std::vector<float> rows;
  for (std::size_t table = 0; table < specs_.size(); ++table) {
    const tables::ServerTable& spec = specs_[table];
    const auto tensors = TableTensors::find(*file, path, spec);
    for (std::size_t first = 0; tensors && first < tensors->rows(); first += ids.size()) {
      ids.resize(std::min(kFloatsAtOnce / spec.width, tensors->rows() - first));
      rows.resize(ids.size() * spec.width);
      tensors->read_ids(first, ids);
      tensors->read_rows(first, ids.size(), rows.data());
      if (!kernels::cpu::all_within(rows.data(), rows.size(), FLT_MAX))
        throw InputError(
            fmt::format("train.init_from: {}.weight in {} is not finite", spec.name, path));
      for (std::size_t i = 0; i < ids.size(); ++i) {
        tables::Record* record = add(tables::rows_of(table), ids[i]);
        if (record == nullptr) continue;
        *record = {.id = ids[i], .count = 1};
        float* out = std::copy_n(&rows[i * spec.width], spec.width, record->values());
        for (const Slot& slot : spec.slots) out = std::fill_n(out, spec.width, slot.initial_value);
      }
    }
  }
}

}  // namespace easgd::worker
