#include "easgd/tables/row_client.h"
#include "kernels/widths.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace easgd::tables {
namespace {

using protocol::RowOperation;
using protocol::RowPiece;
using protocol::RowReply;
using protocol::RowRequest;

/// Copies the values at these positions, and gives the end of the copy.
template <class T>
float* put_chosen(float* out, const std::vector<T>& values, std::size_t width,
                  std::span<const std::uint32_t> positions) {
  constexpr std::size_t kWords = sizeof(T) == sizeof(float) ? 1 : 2;
  static_assert(sizeof(T) == kWords * sizeof(float));
  kernels::with_width(width, [&](auto size) {
    for (const std::uint32_t position : positions) {
      std::memcpy(out, values.data() + position * size, size * sizeof(T));
      out += size * kWords;
    }
  });
  return out;
}

}  // namespace

RowClient::RowClient(const Servers& servers, const Setup& setup, RowLinks::Options options,
                     bool revises)
    : tables_(setup.tables), revises_(revises), links_(servers, setup.json(), std::move(options)) {}

void RowClient::join(std::uint64_t generation) {
  if (generation == links_.generation()) return;
  links_.join(generation);
  pushes_.clear();
}

void RowClient::trade(const Push& push, const std::shared_ptr<RowBlock>& fetched) {
  exchange(RowOperation::kTrain, push, fetched);
}

void RowClient::begin_reading(const std::shared_ptr<RowBlock>& block) {
  exchange(RowOperation::kRead, {}, block);
}

void RowClient::read(const std::shared_ptr<RowBlock>& block) {
  block->awaited = 0;  // A read that failed may have left some.
  begin_reading(block);
  links_.drain();
}

std::uint64_t RowClient::unanswered_steps() const {
  std::uint64_t steps = 0;
  for (const OpenPush& each : pushes_) steps += steps > 0 || each.awaited > 0 ? each.steps : 0;
  return steps;
}

void RowClient::route(const RowBlock& block, bool only_pushed, Routes& routes) {
  const std::size_t servers = links_.servers();
  routes.positions.clear();
  routes.ends.assign(block.tables.size() * servers + 1, 0);
  for (std::size_t table = 0; table < block.tables.size(); ++table) {
    const DistinctRows& own = block.tables[table];
    const std::size_t count = only_pushed ? own.counts.size() : own.ids.size();
    const auto is_wanted = [&](std::size_t i) { return !only_pushed || own.counts[i] > 0; };
    std::size_t* next = &routes.ends[table * servers + 1];
    const std::size_t begin = routes.positions.size();
    const bool is_whole = !only_pushed || std::ranges::count(own.counts, 0U) == 0;
    if (is_whole && servers == 1) {
      routes.positions.resize(*next = begin + count);
      std::iota(routes.positions.begin() + static_cast<std::ptrdiff_t>(begin),
                routes.positions.end(), 0U);
      continue;
    }
    servers_of_ids_.resize(count);
    for (std::size_t i = 0; i < count; ++i) {
      servers_of_ids_[i] = static_cast<std::uint32_t>(server_of(own.ids[i], servers));
      next[servers_of_ids_[i]] += is_wanted(i) ? 1 : 0;
    }
    routes.positions.resize(std::reduce(next, next + servers, begin));
    std::exclusive_scan(next, next + servers, next, begin);
    for (std::uint32_t i = 0; i < count; ++i) {
      if (is_wanted(i)) routes.positions[next[servers_of_ids_[i]]++] = i;
    }
  }
}

void RowClient::exchange(RowOperation operation, const Push& push,
                         const std::shared_ptr<RowBlock>& fetched) {
  while (!pushes_.empty() && pushes_.front().awaited == 0) pushes_.pop_front();
  const auto fetched_routes = std::make_shared<Routes>();
  if (fetched) route(*fetched, false, *fetched_routes);
  if (push.block != nullptr) {
    route(*push.block, true, pushed_routes_);
    pushes_.push_back({push.steps});
  }
  for (std::size_t server = 0; server < links_.servers(); ++server) {
    // Of the request's payload and of its reply's.
    std::size_t sent = 0;
    std::size_t coming = 0;
    const auto flush = [&] {
      if (parts_.empty()) return;
      submit(server,
             {.operation = operation,
              .step = step_,
              .rate_factor = push.rate_factor,
              .payload = protocol::Payload::allocate(sent)},
             push.block, fetched, fetched_routes);
      parts_.clear();
      sent = coming = 0;
    };
    const auto add = [&](bool pushes, const Routes& routes) {
      constexpr std::size_t kRoom = protocol::kUsualRowBytes / sizeof(float);
      for (std::uint32_t table = 0; table < tables_.size(); ++table) {
        const std::size_t width = tables_[table].width;
        const auto kind = !pushes ? RowPiece::Kind::kFetch
                          : revises_ && tables_[table].can_be_revised
                              ? RowPiece::Kind::kPushWithRows
                              : RowPiece::Kind::kPush;
        const std::size_t up = RowPiece{kind}.words_an_id(width);
        const std::size_t down = pushes ? 0 : width;
        const std::size_t* bounds = &routes.ends[table * links_.servers() + server];
        for (std::size_t begin = bounds[0]; begin < bounds[1];) {
          if (sent + up > kRoom || coming + down > kRoom) flush();
          const std::size_t count = std::min(
              {bounds[1] - begin, (kRoom - sent) / up, pushes ? kRoom : (kRoom - coming) / down});
          parts_.push_back(
              {{kind, table, static_cast<std::uint32_t>(count)}, &routes.positions[begin]});
          sent += count * up;
          coming += count * down;
          begin += count;
        }
      }
    };
    if (push.block != nullptr) add(true, pushed_routes_);
    if (fetched) add(false, *fetched_routes);
    flush();
  }
}

void RowClient::submit(std::size_t server, RowRequest request, const RowBlock* pushed,
                       const std::shared_ptr<RowBlock>& fetched,
                       const std::shared_ptr<Routes>& routes) {
  std::vector<Part> fetches;
  OpenPush* push = nullptr;
  float* out = request.payload.data;
  for (const Part& part : parts_) {
    request.pieces.push_back(part.piece);
    const bool pushes = part.piece.is_push();
    const DistinctRows& table = (pushes ? *pushed : *fetched).tables[part.piece.index];
    const std::span positions(part.positions, part.piece.count);
    out = put_chosen(out, table.ids, 1, positions);
    if (pushes) {
      out = put_chosen(put_chosen(out, table.counts, 1, positions), table.gradients, table.width,
                       positions);
      if (part.piece.kind == RowPiece::Kind::kPushWithRows)
        out = put_chosen(out, table.rows, table.width, positions);
      push = &pushes_.back();
    } else {
      fetches.push_back(part);
    }
  }
  if (push != nullptr) ++push->awaited;
  if (!fetches.empty()) ++fetched->awaited;
  // The handler keeps `routes`, into which the parts point.
  links_.submit(
      server, std::move(request),
      [push, fetched, routes, fetches = std::move(fetches)](const RowReply& reply) {
        if (push != nullptr) --push->awaited;
        const float* row = reply.payload.data;
        const float* end = row + reply.payload.size;
        for (const Part& part : fetches) {
          DistinctRows& table = fetched->tables[part.piece.index];
          if (part.piece.count * table.width > static_cast<std::size_t>(end - row))
            throw Error("a server has sent too few rows");
          kernels::with_width(table.width, [&](auto width) {
            for (const std::uint32_t position : std::span(part.positions, part.piece.count)) {
              kernels::copy_row(&table.rows[position * width], row, width);
              row += width;
            }
          });
        }
        if (!fetches.empty()) --fetched->awaited;
      });
}

void RowClient::scan_weights(std::size_t table, const RecordVisitor& visit) {
  const std::size_t record_bytes = sizeof(Record) + tables_[table].width * sizeof(float);
  for (std::size_t server = 0; server < links_.servers(); ++server) {
    links_.scan(server,
                {.operation = RowOperation::kScan,
                 .step = step_,
                 .scan = {.section = rows_of(table), .only_weights = true}},
                [&](const RowReply& reply) { visit(records_in(reply, record_bytes)); });
  }
}

}  // namespace easgd::tables
