#include "ps/rows/row_copy.h"

namespace easgd::ps {
namespace {

using protocol::RowOperation;
using protocol::RowReply;

/// Between rounds of changes. A push is known to be copied after two.
constexpr Duration kRoundInterval = std::chrono::milliseconds(200);

std::unique_ptr<tables::RowLinks> link_to(const tables::Setup& setup, const Neighbour& neighbour,
                                          const std::stop_token& stop) {
  auto links = std::make_unique<tables::RowLinks>(
      neighbour.server, setup.json(),
      tables::RowLinks::Options{.lease = neighbour.lease,
                                .is_abandoned = [stop] { return stop.stop_requested(); }});
  links->join(neighbour.generation);
  return links;
}

void put_or_throw(Partition& partition, const RowReply& reply) {
  if (!partition.put(reply)) throw Error("another server has sent malformed rows");
}

/// Gives nothing if the rows are absent, or the other server restarts meanwhile.
Refill download(const tables::Setup& setup, tables::RowLinks& links, RowOperation operation) {
  Refill made{std::make_unique<Partition>(setup)};
  std::optional<std::uint64_t> incarnation;
  bool is_whole = true;
  for (std::uint32_t section = 0; is_whole && section < made.partition->sections(); ++section) {
    const auto take = [&](const RowReply& reply) {
      is_whole = is_whole && incarnation.value_or(reply.incarnation) == reply.incarnation;
      incarnation = reply.incarnation;
      made.follower = reply.follower;
      put_or_throw(*made.partition, reply);
    };
    if (!links.scan(0, {.operation = operation, .scan = {section}}, take)) is_whole = false;
  }
  return is_whole ? std::move(made) : Refill();
}

}  // namespace

RowCopy::RowCopy(const tables::Setup& setup, Neighbour previous)
    : setup_(setup), thread_([this, previous = std::move(previous)](const std::stop_token& stop) {
        try {
          const auto links = link_to(setup_, previous, stop);
          while (!stop.stop_requested()) follow(*links, stop);
        } catch (const std::exception& failure) {
          const std::lock_guard lock(mutex_);
          failure_ = failure.what();
        }
      }) {}

void RowCopy::follow(tables::RowLinks& links, const std::stop_token& stop) {
  links.call(0, {.operation = RowOperation::kFollow});
  std::unique_lock lock(mutex_);
  auto outdated = std::move(partition_);
  lock.unlock();
  outdated.reset();
  Refill whole = download(setup_, links, RowOperation::kScan);
  if (!whole.partition) return;
  lock.lock();
  partition_ = std::move(whole.partition);
  client_ = links.client();
  lock.unlock();
  for (std::uint64_t sequence = 1; !stop.stop_requested(); ++sequence) {
    const RowReply reply =
        links.call(0, {.operation = RowOperation::kChanges, .sequence = sequence});
    if (reply.outcome != RowReply::Outcome::kDone) return;
    lock.lock();
    put_or_throw(*partition_, reply);
    partition_->sweep();
    lock.unlock();
    for (int part = 0; reply.is_last && part < 4 && !stop.stop_requested(); ++part)
      std::this_thread::sleep_for(kRoundInterval / 4);
  }
}

RowReply RowCopy::scan(const protocol::RowRequest& request) {
  const std::lock_guard lock(mutex_);
  if (!partition_ || request.scan.section >= partition_->sections())
    return {.outcome = RowReply::Outcome::kAbsent};
  RowReply reply{.outcome = RowReply::Outcome::kDone, .follower = client_};
  partition_->scan(request.client, request.scan, reply);
  return reply;
}

std::uint64_t RowCopy::bytes() {
  const std::lock_guard lock(mutex_);
  protocol::RowLoad load;
  if (partition_) partition_->count_into(load);
  return load.bytes;
}

std::string RowCopy::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Refill take_rows_back(const tables::Setup& setup, const Neighbour& next,
                      const std::stop_token& stop) {
  return download(setup, *link_to(setup, next, stop), RowOperation::kScanCopy);
}

}  // namespace easgd::ps
