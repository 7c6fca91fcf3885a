#include "worker/server_rows.h"

#include <algorithm>

namespace easgd::worker {
namespace {

/// Then the worker needs a turn, since the server that it waits for may be waiting for its weights.
constexpr Duration kMoment = std::chrono::milliseconds(50);

}  // namespace

ServerRows::Block ServerRows::fresh_block() {
  constexpr std::size_t kMostKept = 8;
  const auto idle =
      std::ranges::find_if(blocks_, [](const Block& each) { return each.use_count() == 1; });
  if (idle == blocks_.end()) {
    Block made = std::make_shared<tables::RowBlock>(client_->tables());
    if (blocks_.size() < kMostKept) blocks_.push_back(made);
    return made;
  }
  (*idle)->clear();
  (*idle)->awaited = 0;
  return *idle;
}

void ServerRows::hold(const Block& block, float rate_factor) {
  held_ = block;
  ++held_steps_;
  rate_factor_ = rate_factor;
}

void ServerRows::trade(const Block& fetched) {
  if (!held_ && !fetched) return;
  client_->trade({held_.get(), held_steps_, rate_factor_}, fetched);
  drop();
}

void ServerRows::drop() {
  for (std::size_t table = 0; held_ && table < held_->tables.size(); ++table) {
    held_->tables[table].gradients.clear();
    held_->tables[table].counts.clear();
  }
  held_.reset();
  held_steps_ = 0;
}

bool ServerRows::await(const tables::RowBlock& block) {
  // A program that only pushes, or whose pushes are put off, must not run ever further ahead.
  constexpr std::uint64_t kMostSteps = 256;
  return client_->links().await(
      kMoment, [&] { return block.awaited == 0 && client_->unanswered_steps() < kMostSteps; });
}

bool ServerRows::flush() {
  trade(nullptr);
  return client_->links().await(kMoment, [&] { return client_->unanswered_steps() == 0; });
}

}  // namespace easgd::worker
