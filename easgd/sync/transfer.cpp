#include "easgd/sync/transfer.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "easgd/base/invariant.h"
#include "kernels/cpu/flat.h"

namespace easgd::sync {

using protocol::Operation;
using protocol::Payload;

std::uint64_t hash_of(std::span<const float> values) {
  return XXH3_64bits(values.data(), values.size_bytes());
}

Chunker::Chunker(const Transfer& transfer, const Layout& layout, std::size_t shard,
                 bool copy_is_stale)
    : transfer_(transfer),
      copy_is_stale_(copy_is_stale),
      longest_chunk_(protocol::kMaxChunkBytes / sizeof(float)) {
  // A reply cannot start until its whole request is in, so on a slow link a small shard in one
  // chunk would take twice its time. All workers cut a shard alike, as rounds need.
  constexpr std::size_t kFewestChunks = 8;
  constexpr std::size_t kShortest = 32768;
  if (exchanges()) {
    const std::size_t size = layout.shard_size(shard) - layout.frozen_size(shard);
    longest_chunk_ = std::clamp(std::bit_ceil(size / kFewestChunks), kShortest, longest_chunk_);
  }
  std::size_t offset = 0;
  for (const Piece& piece : layout.pieces(shard)) {
    add_parts(piece, layout.variables()[piece.variable], offset);
    offset += piece.size();
  }
  std::erase_if(parts_, [](const Part& part) { return part.size == 0; });
}

void Chunker::add_parts(Piece piece, const Variable& variable, std::size_t offset) {
  if (is_frozen(variable) != transfer_.takes_frozen) return;
  if (!transfer_.share.empty() && transfer_.share[piece.variable].size() < variable.size) {
    const Interval own = transfer_.share[piece.variable];
    const std::size_t begin = std::max(piece.begin, own.begin);
    const std::size_t end = std::min(piece.begin + piece.run_length, own.end);
    if (begin >= end) return;
    offset += begin - std::exchange(piece.begin, begin);
    piece.run_length = end - begin;
  }
  const auto in = [&](float* arena) { return arena != nullptr ? variable.in(arena) : nullptr; };
  const auto is_in = [&](std::size_t group) {
    return std::ranges::binary_search((*transfer_.groups)[group].variables, piece.variable);
  };
  Part part{piece, offset, piece.size(), in(transfer_.arena), in(transfer_.center_copy)};
  for (std::size_t slot = 0; slot < transfer_.slots.size() && is_in(kWeights); ++slot) {
    Part& state = parts_.emplace_back(part);
    state.values = in(transfer_.slots[slot]);
    state.group = &(*transfer_.groups)[kWeights];
    state.slot = algorithms().at(state.group->method.algorithm).slots.at(slot);
  }
  for (std::size_t group = 0; exchanges() && group < kGroupCount; ++group) {
    if (!transfer_.due[group] || !is_in(group)) continue;
    if (group != kTables && !transfer_.fragment.contains(piece.variable)) continue;
    part.group = &(*transfer_.groups)[group];
    if (copy_is_stale_ && part.group->if_copy_is_stale) {
      part.group = part.group->if_copy_is_stale.get();
    } else if (transfer_.is_last && part.group->if_last) {
      part.group = part.group->if_last.get();
    }
    part.takes_options = group == kWeights;
    if (group == kWeights && transfer_.packed != nullptr && piece.size() > 0) {
      part.packed_words =
          transfer_.packed_words + std::ranges::lower_bound(transfer_.packed->runs,
                                                            variable.offset + piece.begin, {},
                                                            &PackedChanges::Run::begin)
                                       ->first_word;
    }
    part.wire = part.group->wire();
  }
  if (exchanges() && part.group == nullptr) return;
  if (transfer_.operation == Operation::kPull && transfer_.arena == nullptr) return;
  const auto table = std::ranges::find(transfer_.tables, piece.variable, &TableRows::variable);
  if (table == transfer_.tables.end()) {
    if (transfer_.operation == Operation::kRestore) return;
  } else if (transfer_.operation == Operation::kSeed) {
    part.values = table->known;  // Without the changes that are still to be pushed.
  } else {
    choose_rows(part, *table, variable.shape[1]);
  }
  invariant(
      part.group == nullptr || !part.group->worker.sends_changes || part.center_copy != nullptr,
      "a worker that sends changes keeps a copy of the center");
  parts_.push_back(std::move(part));
}

void Chunker::choose_rows(Part& part, const TableRows& table, std::size_t width) const {
  const auto begin = static_cast<std::uint32_t>(part.piece.begin / width);
  const auto end = static_cast<std::uint32_t>(begin + part.size / width);
  if (exchanges()) {
    const auto first = std::ranges::lower_bound(table.rows, begin);
    part.rows.assign(first, std::ranges::lower_bound(table.rows, end));
    part.values = table.values + (first - table.rows.begin()) * width;
  }
  for (std::uint32_t row = begin; !exchanges() && row < end; ++row) {
    if (table.stamps == nullptr || table.stamps[row] != 0) part.rows.push_back(row);
  }
  part.table = &table;
  part.center_copy = table.known;
  part.width = width;
  part.size = part.rows.size() * width;
}

/// Calls visit(run, its position in the chunk) for each run that is contiguous in memory.
template <class Visit>
void Chunker::each_run(const Chunk& chunk, const Visit& visit) const {
  const Part& part = parts_[chunk.part];
  for (std::size_t done = 0; done < chunk.count;) {
    const std::size_t at = chunk.first + done;
    LocalRun run{};
    if (part.table != nullptr) {
      float* known = part.center_copy + part.rows[at / part.width] * part.width;
      run = {exchanges() ? part.values + at : known, known, part.width};
    } else {
      const Piece& piece = part.piece;
      const std::size_t position = piece.position(at);
      run = {part.values + position,
             part.center_copy != nullptr ? part.center_copy + position : nullptr,
             std::min(chunk.count - done, piece.run_length - at % piece.run_length)};
    }
    visit(run, done);
    done += run.count;
  }
}

std::optional<LocalRun> Chunker::only_run(const Chunk& chunk) const {
  std::optional<LocalRun> found;
  if (parts_[chunk.part].table != nullptr) return found;
  each_run(chunk, [&](const LocalRun& run, std::size_t /*at*/) {
    if (run.count == chunk.count) found = run;
  });
  return found;
}

std::optional<Chunker::Chunk> Chunker::take(protocol::Request& request, std::size_t chunk_bytes,
                                            std::size_t credit_bytes) {
  std::size_t most = std::min(chunk_bytes / sizeof(float), longest_chunk_);
  if (most > kernels::kPackedBlock) most -= most % kernels::kPackedBlock;
  if (is_exhausted() || most == 0) return std::nullopt;
  const Part& part = parts_[next_.part];
  const std::size_t most_rows =
      std::clamp<std::size_t>(most / part.width, 1, protocol::kMaxRequestRows);
  Chunk chunk = next_;
  chunk.count =
      std::min(part.table != nullptr ? most_rows * part.width
                                     : std::min(most, kCellSize - chunk.first % kCellSize),
               part.size - chunk.first);
  chunk.credit_bytes = part.wire.room_words(chunk.count) * sizeof(float);
  if (chunk.credit_bytes > credit_bytes) return std::nullopt;
  next_.first += chunk.count;
  if (next_.first == part.size) next_ = {next_.part + 1};

  request.operation = transfer_.operation;
  request.offset = part.offset + (part.table != nullptr ? 0 : chunk.first);
  request.count = static_cast<std::uint32_t>(chunk.count);
  if (part.group != nullptr) {
    request.method = part.group->method;
  }
  if (part.takes_options && transfer_.options) request.method.options = *transfer_.options;
  request.is_last = transfer_.is_last;
  request.pace = transfer_.pace;
  request.round = transfer_.round;
  request.run_step = transfer_.run_step;
  request.slot = part.slot;
  request.steps = transfer_.steps;
  request.fresh_until = transfer_.fresh_until;
  request.usual_gap = transfer_.usual_gap;
  request.base_round = transfer_.base_round;
  request.follows_partial = transfer_.follows_partial;
  if (request.operation != Operation::kPull) request.payload = payload_of(chunk);
  // The copy is in the cache by now.
  if (exchanges() && part.group != nullptr && part.group->worker.follows_moves)
    request.copy_hash =
        hash_of({borrow_or_gather(chunk, &LocalRun::center_copy).data, chunk.count});
  if (part.table == nullptr) return chunk;
  const std::uint64_t* stamps = part.table->stamps;
  for (const std::uint32_t row :
       std::span(part.rows).subspan(chunk.first / part.width, chunk.count / part.width)) {
    request.rows.push_back(row - static_cast<std::uint32_t>(part.piece.begin / part.width));
    if (!exchanges())
      request.row_stamps.push_back(stamps != nullptr ? stamps[row] : stamp_at(transfer_.run_step));
  }
  return chunk;
}

Payload Chunker::unpack(const Chunk& chunk) const {
  const Part& part = parts_[chunk.part];
  const Codec& codec = *part.wire.up;
  invariant(chunk.first % kernels::kPackedBlock == 0, "a chunk of packed changes starts a block");
  Payload words =
      Payload::copy_of(part.packed_words + codec.words(chunk.first), codec.words(chunk.count));
  each_run(chunk, [&](const LocalRun& whole, std::size_t /*at*/) {
    std::copy_n(whole.center_copy, whole.count, whole.values);
    codec.decode(words.data, whole.values, whole.count, 1);
  });
  return words;
}

Payload Chunker::payload_of(const Chunk& chunk) const {
  const Part& part = parts_[chunk.part];
  if (part.packed_words != nullptr) return unpack(chunk);
  const Codec& codec = *part.wire.up;
  const bool sends_changes = exchanges() && part.group->worker.sends_changes;
  if (codec.is_exact() && sends_changes) {
    Payload changes = gather(chunk, &LocalRun::values);
    each_run(chunk, [&](const LocalRun& run, std::size_t at) {
      kernels::cpu::mix(changes.data + at, 1, run.center_copy, -1, run.count);
    });
    return changes;
  }
  // The reply overwrites borrowed values while a repeat may still be on its way. That is harmless,
  // because a shard never looks at the payload of a request that it has answered.
  Payload values = borrow_or_gather(chunk, &LocalRun::values);
  if (codec.is_exact()) return values;
  Payload words = Payload::allocate(codec.words(chunk.count));
  if (!sends_changes) {
    codec.encode(values.data, words.data, chunk.count);
    return words;
  }
  // Error feedback. The residual leaves the snapshot, so it stays in the weights for next time.
  codec.encode_change(values.data, borrow_or_gather(chunk, &LocalRun::center_copy).data, words.data,
                      values.data, chunk.count);
  if (values.owner) {
    each_run(chunk, [&](const LocalRun& run, std::size_t at) {
      std::copy_n(values.data + at, run.count, run.values);
    });
  }
  return words;
}

Payload Chunker::gather(const Chunk& chunk, float* LocalRun::*array) const {
  Payload all = Payload::allocate(chunk.count);
  each_run(chunk, [&](const LocalRun& run, std::size_t at) {
    std::copy_n(run.*array, run.count, all.data + at);
  });
  return all;
}

Payload Chunker::borrow_or_gather(const Chunk& chunk, float* LocalRun::*array) const {
  const auto run = only_run(chunk);
  return run ? Payload{nullptr, (*run).*array, chunk.count} : gather(chunk, array);
}

std::optional<Payload> Chunker::center_after(const Chunk& chunk,
                                             const protocol::Reply& reply) const {
  if (reply.moves == 0)
    return reply.is_late && reply.payload.size == 0
               ? borrow_or_gather(chunk, &LocalRun::center_copy)
               : reply.payload;
  const auto codec = codecs().find(reply.codec);
  const std::size_t words = codec != codecs().end() ? codec->second->words(chunk.count) : 0;
  if (words == 0 || reply.payload.size != words * reply.moves) return std::nullopt;
  Payload center = borrow_or_gather(chunk, &LocalRun::center_copy);
  for (std::size_t move = 0; move < reply.moves; ++move)
    codec->second->decode(reply.payload.data + move * words, center.data, chunk.count, 1);
  return center;
}

bool Chunker::absorb(const Chunk& chunk, const protocol::Reply& reply) const {
  if (!exchanges() && transfer_.operation != Operation::kPull) return true;
  const Part& part = parts_[chunk.part];
  const Codec* codec = part.wire.down;
  Payload words = reply.payload;
  if (exchanges() && part.group->worker.follows_moves) {
    words = center_after(chunk, reply).value_or(Payload());
    codec = codecs().at("fp32");
  }
  if (words.size != codec->words(chunk.count)) return false;
  if (!codec->is_exact() && !only_run(chunk)) {  // Only floats can be cut anywhere.
    words = Payload::allocate(chunk.count);
    codec->decode(reply.payload.data, words.data, chunk.count, 0);
    codec = codecs().at("fp32");
  }
  each_run(chunk, [&](const LocalRun& run, std::size_t at) {
    if (!exchanges()) return codec->decode(words.data + at, run.values, run.count, 0);
    part.group->worker.receive(run, *codec, words.data + at, part.group->method);
    if (part.table != nullptr)
      part.table->stamps[part.rows[(chunk.first + at) / part.width]] = reply.row_stamp;
  });
  return true;
}

void Chunker::leave_out(const Chunk& chunk) const {
  if (!exchanges()) return;
  const Part& part = parts_[chunk.part];
  each_run(chunk, [&](const LocalRun& run, std::size_t at) {
    part.group->worker.leave_out(run);
    if (part.table != nullptr && part.table->left_out != nullptr)
      part.table->left_out->push_back(part.rows[(chunk.first + at) / part.width]);
  });
}

void Chunker::leave_out_the_rest() {
  for (; !is_exhausted(); next_ = {next_.part + 1}) {
    const Chunk rest{next_.part, next_.first, parts_[next_.part].size - next_.first};
    if (parts_[rest.part].packed_words != nullptr) unpack(rest);
    leave_out(rest);
  }
}

}  // namespace easgd::sync
