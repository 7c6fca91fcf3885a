#include "ps/rows/row_server.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/error.h"
#include "easgd/protocol/messages.h"
#include "kernels/cpu/flat.h"

namespace easgd::ps {
namespace {

using protocol::RowOperation;
using protocol::RowPiece;
using protocol::RowReply;
using protocol::RowRequest;
using protocol::RowState;

constexpr std::size_t kWordsOfAnId = sizeof(std::uint64_t) / sizeof(float);
/// For each worker, between the fetch of a row and its push.
constexpr std::uint64_t kStepsInFlight = 2;

}  // namespace

RowServer::RowServer(const tables::Setup& setup, const OptimizerMaker& make_optimizer,
                     std::uint64_t incarnation)
    : setup_(setup), incarnation_(incarnation), judge_(setup.outlier_ratio) {
  for (const tables::ServerTable& table : setup.tables) {
    std::unique_ptr<Optimizer> optimizer = make_optimizer(table.optimizer);
    if (!std::ranges::equal(optimizer->slots(), table.slots, {}, &Slot::name, &Slot::name)) {
      throw InputError(fmt::format(
          "its optimizer for {} keeps other state than the workers'; give all the same plug-in",
          table.name));
    }
    trainers_.emplace_back(setup, trainers_.size(), std::move(optimizer));
  }
}

RowState RowServer::state() const {
  return !partition_         ? RowState::kFilling
         : !log_             ? RowState::kEmpty
         : log_->is_copied() ? RowState::kReady
                             : RowState::kCopying;
}

void RowServer::fill(std::unique_ptr<Partition> partition, std::uint64_t follower, Instant now) {
  if (partition) log_.emplace(*partition, false, follower, now);
  partition_ = partition ? std::move(partition) : std::make_unique<Partition>(setup_);
}

void RowServer::tick(Instant now) {
  judge_.review(now);
  if (log_) partition_->sweep();
}

protocol::RowLoad RowServer::load() const {
  protocol::RowLoad load{.state = state(), .bad_pushes = bad_pushes_};
  if (partition_) partition_->count_into(load);
  return load;
}

RowReply RowServer::answer(const RowRequest& request, Instant now) {
  RowReply reply;
  const Outcome outcome = carry_out(request, now, reply);
  reply.outcome = outcome;
  if (outcome == Outcome::kRefused) reply.reason = "a request about rows is malformed";
  reply.state = state();
  if (outcome == Outcome::kLater && reply.state == RowState::kReady)
    reply.state = RowState::kCopying;
  if (partition_ && request.operation != RowOperation::kChanges) reply.step = partition_->step();
  return reply;
}

RowServer::Outcome RowServer::carry_out(const RowRequest& request, Instant now, RowReply& reply) {
  if (request.operation == RowOperation::kGreet) {
    reply.bytes = load().bytes;
    return Outcome::kDone;
  }
  if (request.operation == RowOperation::kRestore) return restore(request, now);
  if (!log_) return Outcome::kLater;
  const bool is_follower = log_->hears(request.client, now);
  switch (request.operation) {
    case RowOperation::kScan:
      if (request.scan.section >= partition_->sections()) return Outcome::kRefused;
      partition_->advance(request.step);
      partition_->scan(request.client, request.scan, reply);
      return Outcome::kDone;
    case RowOperation::kFollow:
      return log_->begin_copy(request.client, now) ? Outcome::kDone : Outcome::kLater;
    case RowOperation::kChanges:
      if (is_follower) reply = log_->changes(request.sequence);
      return is_follower ? Outcome::kDone : Outcome::kAbsent;
    default:
      return trade(request, now, reply);
  }
}

RowServer::Outcome RowServer::restore(const RowRequest& request, Instant now) {
  if (request.incarnation != incarnation_) return Outcome::kAbsent;
  if (!partition_) return Outcome::kLater;
  if (log_) return Outcome::kDone;  // It is a repeat.
  partition_->advance(request.step);
  if (!partition_->put(request.pieces, request.payload)) return Outcome::kRefused;
  if (request.is_last) log_.emplace(*partition_, setup_.servers.size() == 1, 0, now);
  return Outcome::kDone;
}

std::size_t RowServer::words_of(RowPiece piece) const {
  return piece.count * piece.words_an_id(setup_.tables[piece.index].width);
}

RowServer::Outcome RowServer::trade(const RowRequest& request, Instant now, RowReply& reply) {
  std::size_t words = 0;
  std::size_t fetched = 0;
  for (const RowPiece piece : request.pieces) {
    if (piece.kind == RowPiece::Kind::kRecords || piece.index >= trainers_.size())
      return Outcome::kRefused;
    words += words_of(piece);
    if (piece.kind == RowPiece::Kind::kFetch)
      fetched += std::size_t{piece.count} * setup_.tables[piece.index].width;
  }
  if (words != request.payload.size || fetched * sizeof(float) > protocol::kMaxChunkBytes ||
      (request.sequence != 0 && request.rank >= protocol::kMaxTrainers))
    return Outcome::kRefused;

  if (request.sequence != 0) {
    protocol::Pusher& last = partition_->pushers[request.rank];
    if (last.client != request.client) last = {request.rank, request.client};
    last.sequence = std::max(last.sequence, request.acked);
    if (request.sequence > last.sequence) {
      if (request.sequence > last.sequence + 1 || !log_->has_room(now)) return Outcome::kLater;
      last.sequence = request.sequence;
      partition_->advance(request.step);
      apply_pushes(request, now);
    }
  }
  partition_->advance(request.step);
  reply.payload = protocol::Payload::allocate(fetched);
  float* out = reply.payload.data;
  const float* in = request.payload.data;
  for (const RowPiece piece : request.pieces) {
    if (piece.kind == RowPiece::Kind::kFetch) {
      trainers_[piece.index].fetch(*partition_, in, piece.count,
                                   request.operation == RowOperation::kTrain, out);
      out += std::size_t{piece.count} * setup_.tables[piece.index].width;
    }
    in += words_of(piece);
  }
  return Outcome::kDone;
}

void RowServer::apply_pushes(const RowRequest& request, Instant now) {
  const auto each_push = [&](const auto& visit) {
    const float* in = request.payload.data;
    for (const RowPiece piece : request.pieces) {
      if (!piece.is_push()) {
        in += words_of(piece);
        continue;
      }
      const float* counts = in + piece.count * kWordsOfAnId;
      const float* gradients = counts + piece.count;
      const float* fetched =
          piece.kind == RowPiece::Kind::kPushWithRows
              ? gradients + std::size_t{piece.count} * setup_.tables[piece.index].width
              : nullptr;
      visit(piece.index, RowTrainer::Push{in, counts, gradients, fetched, piece.count});
      in += words_of(piece);
    }
  };
  double squares = 0;
  std::size_t values = 0;
  each_push([&](std::size_t table, const RowTrainer::Push& push) {
    values += push.size * setup_.tables[table].width;
    squares += kernels::cpu::sum_of_squares(push.gradients, push.size * setup_.tables[table].width);
  });
  if (values == 0) return;
  const char* fault = "were dropped, since they are not finite";
  if (std::isfinite(squares)) {
    const float scale =
        judge_.scale_for(request.rank, std::sqrt(squares / static_cast<double>(values)), now);
    fault = scale != 1 ? "were scaled down, since they are far larger than the others'" : nullptr;
    log_->begin_push(now);
    each_push([&](std::size_t table, RowTrainer::Push push) {
      push.scale = scale;
      push.rate_factor = request.rate_factor;
      push.window = kStepsInFlight * (judge_.workers() - 1);
      if (!trainers_[table].push(*partition_, *log_, push))
        fault = "were dropped, since they would take rows beyond elastic.weight_limit";
    });
  }
  if (fault == nullptr) return;
  ++bad_pushes_;
  warnings_.push_back(fmt::format("gradients of rows from worker {} {}", request.rank, fault));
}

}  // namespace easgd::ps
