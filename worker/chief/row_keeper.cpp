#include "worker/chief/row_keeper.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/base/folders.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"
#include "easgd/storage/run_directory.h"
#include "worker/chief/row_restorer.h"

namespace easgd::worker {

using protocol::RowOperation;
using protocol::RowReply;
using protocol::RowState;

RowKeeper::RowKeeper(const Training& training, const FolderClaim& claim,
                     const std::optional<Manifest>& last)
    : training_(training),
      claim_(claim),
      // A stop must not cut the last checkpoint short.
      client_(training.connect_rows(protocol::kChiefId,
                                    [this] { return is_filling_ && stop_requested(); })),
      chain_(last ? last->row_files : std::vector<std::string>()) {
  if (last) step_offset_ = last->row_step_offset;
}

std::uint64_t RowKeeper::step_offset() {
  if (!step_offset_) {
    const std::deque<RowFile> first = training_.warm_start().open_rows();
    step_offset_ = first.empty() ? 0 : first.back().step();
  }
  return *step_offset_;
}

Checkpoints RowKeeper::checkpoints() const {
  return Checkpoints(RunDirectory(claim_.folder()).checkpoints());
}

void RowKeeper::follow(std::uint64_t generation, std::uint64_t step) {
  if (generation != client_->links().generation()) marks_.clear();
  client_->join(generation);
  client_->set_step(step_ = step + step_offset_.value_or(0));
}

void RowKeeper::greet(std::size_t server) { client_->links().call(server, {}); }

bool RowKeeper::fill() {
  is_filling_ = true;
  const std::shared_ptr<void> at_exit(nullptr, [&](void* /*unused*/) { is_filling_ = false; });
  tables::RowLinks& links = client_->links();
  std::vector<RowState> states(links.servers());
  std::vector<std::optional<std::uint64_t>> empty(links.servers());
  for (std::size_t server = 0; server < links.servers(); ++server) {
    links.submit(server, {}, [&, server](const RowReply& reply) {
      states[server] = reply.state;
      if (reply.state == RowState::kEmpty) empty[server] = reply.incarnation;
    });
  }
  links.drain();
  if (std::ranges::min(states) != RowState::kEmpty)
    return std::ranges::min(states) == RowState::kReady;
  RowRestorer restorer(links, training_.server_tables(), empty);
  if (!chain_.empty()) {
    restorer.send_chain(checkpoints().open_rows(chain_));
  } else if (const WarmStart& start = training_.warm_start(); !start.path().empty()) {
    const std::deque<RowFile> first = start.open_rows();
    first.empty() ? restorer.send_model(start.weights_file()) : restorer.send_chain(first);
  }
  restorer.finish();
  return false;
}

bool RowKeeper::may_extend_chain(const std::vector<Mark>& marks, std::uintmax_t table_bytes) const {
  constexpr std::size_t kLongestChain = 32;
  if (!std::ranges::equal(marks, marks_, {}, &Mark::incarnation, &Mark::incarnation) ||
      chain_.size() >= kLongestChain)
    return false;
  std::uintmax_t chain_bytes = 0;
  for (const std::string& name : chain_) {
    const auto file = stat_file(checkpoints().row_file(name));
    if (!file) return false;
    chain_bytes += file->size;
  }
  return chain_bytes < 2 * table_bytes;
}

void RowKeeper::write_rows(const std::string& path, const std::vector<Mark>& marks,
                           bool only_changes) {
  const std::vector<tables::ServerTable>& specs = training_.server_tables();
  RowFileWriter file(path, specs);
  std::uint64_t step = step_;
  for (std::uint32_t section = 0; section < 2 * specs.size(); ++section) {
    const std::size_t record_bytes = tables::holds_rows(section)
                                         ? specs[tables::table_of(section)].record_bytes()
                                         : sizeof(tables::Record);
    for (std::size_t server = 0; server < marks.size(); ++server) {
      const protocol::RowScan scan{section, 0, only_changes ? marks_[server].step : 0};
      client_->links().scan(
          server, {.operation = RowOperation::kScan, .step = step_, .scan = scan},
          [&](const RowReply& reply) {
            if (reply.incarnation != marks[server].incarnation)
              throw tables::RowsUnavailable(fmt::format("server {} has restarted", server));
            step = std::max(step, reply.step);
            file.add(section, tables::records_in(reply, record_bytes));
          });
    }
  }
  file.commit(step);
}

void RowKeeper::save(const std::function<void(const std::vector<std::string>&)>& add_checkpoint) {
  std::vector<Mark> marks;
  std::uintmax_t table_bytes = 0;
  for (std::size_t server = 0; server < client_->links().servers(); ++server) {
    const RowReply reply = client_->links().call(server, {});
    marks.push_back({reply.incarnation, reply.step});
    table_bytes += reply.bytes;
  }
  const bool extends = may_extend_chain(marks, table_bytes);
  std::vector<std::string> chain = extends ? chain_ : std::vector<std::string>();
  const std::string path =
      checkpoints().row_file(chain.emplace_back(Checkpoints::fresh_row_file()));
  make_folder(RunDirectory(claim_.folder()).checkpoints());
  claim_.publish(path, [&](const std::string& draft) { write_rows(draft, marks, extends); });
  try {
    add_checkpoint(chain);
  } catch (const Error&) {
    claim_.remove(path);
    throw;
  }
  chain_ = chain;
  marks_ = marks;
}

void check_server_tables(std::span<const tables::ServerTable> specs, const Checkpoints& checkpoints,
                         const Manifest& manifest) {
  const auto describe = [](std::span<const tables::ServerTable> all) {
    std::vector<std::string> texts;
    for (const tables::ServerTable& each : all)
      texts.push_back(fmt::format("{} of dim {}", each.name, each.width));
    std::ranges::sort(texts);
    return texts.empty() ? "none" : join(texts);
  };
  const std::deque<RowFile> chain = checkpoints.open_rows(manifest.row_files);
  const std::string stored = chain.empty() ? describe({}) : describe(chain.back().tables());
  if (stored == describe(specs)) return;
  throw InputError(
      fmt::format("the run's checkpoint has other server tables ({}) than the model ({}). Restore "
                  "the model, or "
                  "name another --run-dir",
                  stored, describe(specs)));
}

}  // namespace easgd::worker
