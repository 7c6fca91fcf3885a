#include "test/support/sim_network.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "easgd/protocol/wire.h"

namespace easgd::test {

using namespace std::chrono_literals;

bool SimNetwork::Endpoint::busy(std::size_t channel) const {
  return std::ranges::any_of(links, [&](const ShardLink& link) { return link.busy(channel); });
}

bool SimNetwork::Endpoint::admitted() const {
  return std::ranges::all_of(links, [](const ShardLink& link) {
    return link.confirmed() && link.status().credit_bytes > 0;
  });
}

SimNetwork::SimNetwork(const ps::ShardOptions& shard, const Faults& faults, std::uint64_t seed)
    : shard_options_(shard), faults_(faults), random_(seed), stopped_(shard.count) {
  for (std::size_t index = 0; index < shard.count; ++index) shards_.push_back(make_shard(index));
}

ps::Shard SimNetwork::make_shard(std::size_t index) {
  shard_options_.index = static_cast<std::uint32_t>(index);
  shard_options_.shard_incarnation = random_.next();
  return {shard_options_, now_};
}

void SimNetwork::restart_shard(std::size_t index) {
  shards_[index] = make_shard(index);
  stopped_[index].reset();
}

void SimNetwork::resume_shard(std::size_t index) {
  if (const auto since = std::exchange(stopped_[index], std::nullopt))
    shards_[index].wake(now_, now_ - *since);
}

void SimNetwork::disconnect(const Endpoint& endpoint) {
  for (std::size_t shard = 0; shard < shards_.size(); ++shard) {
    shards_[shard].disconnect(std::to_string(endpoint.index));
    if (!stopped_[shard]) tick_shard(shard);
  }
}

void SimNetwork::tick_shard(std::size_t shard) {
  ps::ShardEffects effects;
  shards_[shard].tick(now_, effects);
  carry_out(shard, effects);
}

void SimNetwork::carry_out(std::size_t shard, ps::ShardEffects& effects) {
  for (const auto* lines : {&effects.notes, &effects.warnings}) {
    for (const std::string& line : *lines)
      shards_log += fmt::format("{:.3f} shard {}: {}\n", seconds(), shard, line);
  }
  for (auto& [route, answer] : effects.messages)
    send(std::stoul(route), shard, false, std::move(answer));
}

ps::ShardEffects SimNetwork::inject(std::size_t shard, protocol::Message message) {
  ps::ShardEffects effects;
  shards_[shard].receive(std::move(message), "0", now_, effects);
  return effects;
}

std::vector<float> SimNetwork::center(const Layout& layout) const {
  std::vector<float> arena(layout.arena_size());
  for (std::size_t shard = 0; shard < shards_.size(); ++shard) {
    auto value = shards_[shard].center().values().begin();
    for (const Piece& piece : layout.pieces(shard)) {
      float* variable = layout.variables()[piece.variable].in(arena.data());
      for (std::size_t i = 0; i < piece.size(); ++i) variable[piece.position(i)] = *value++;
    }
  }
  return arena;
}

void SimNetwork::connect(Endpoint& endpoint, const LinkOptions& options, const Layout& layout) {
  endpoint.index = endpoints_.size();
  endpoints_.push_back(&endpoint);
  for (std::size_t shard = 0; shard < shards_.size(); ++shard)
    endpoint.links.emplace_back(options, layout, shard, "shard " + std::to_string(shard), now_);
}

void SimNetwork::announce(Endpoint& endpoint, bool urgent) {
  for (ShardLink& link : endpoint.links)
    link.announce(endpoint.state, endpoint.reason, now_, urgent);
}

void SimNetwork::start(Endpoint& endpoint, std::size_t channel, const sync::Transfer& transfer) {
  for (std::size_t shard = 0; shard < shards_.size(); ++shard) {
    endpoint.links[shard].start(channel, transfer);
    tick(endpoint.index, shard);
  }
}

void SimNetwork::send(std::size_t endpoint, std::size_t shard, bool to_shard,
                      protocol::Message message) {
  if (to_shard && stopped_[shard]) return endpoints_[endpoint]->links[shard].disconnect();
  if (endpoints_[endpoint]->is_cut_off() || (drop && drop(message))) return;
  // Encoding takes most of a simulation's time, so only some messages go through it.
  constexpr std::uint64_t kEncodedOneIn = 7;
  protocol::Payload* payload = protocol::payload_of(message);
  const auto own = payload != nullptr ? protocol::Payload::copy_of(payload->data, payload->size)
                                      : protocol::Payload();
  if (sent_++ % kEncodedOneIn == 0)
    message = protocol::decode_header(protocol::encode_header(message)).value();
  payload = protocol::payload_of(message);
  if (payload != nullptr) *payload = own;
  const Packet packet{endpoint, shard, to_shard, std::move(message)};
  do {
    if (random_.uniform() < faults_.loss) continue;
    const Duration delay(random_.below(faults_.max_delay.count() + 1));
    packets_.emplace(now_ + 10us + delay, packet);
  } while (random_.uniform() < faults_.repeats);
}

void SimNetwork::tick(std::size_t endpoint, std::size_t shard) {
  LinkEffects effects;
  endpoints_[endpoint]->links[shard].tick(now_, false, effects);
  for (protocol::Message& message : effects.messages)
    send(endpoint, shard, true, std::move(message));
}

void SimNetwork::deliver(Packet packet) {
  protocol::Message& message = packet.message;
  if (auto* payload = protocol::payload_of(message))
    *payload = protocol::Payload::copy_of(payload->data, payload->size);
  if (packet.to_shard) {
    if (stopped_[packet.shard]) return;
    ps::ShardEffects effects;
    shards_[packet.shard].receive(std::move(message), std::to_string(packet.endpoint), now_,
                                  effects);
    most_held_bytes = std::max(most_held_bytes, shards_[packet.shard].held_bytes());
    carry_out(packet.shard, effects);
  } else if (Endpoint& endpoint = *endpoints_[packet.endpoint]; endpoint.runs()) {
    endpoint.links[packet.shard].receive(std::move(message), now_);
    tick(packet.endpoint, packet.shard);
    endpoint.act();
  }
}

void SimNetwork::step() {
  Instant due = now_ + 1s;
  Endpoint* next = nullptr;
  std::optional<std::size_t> link;
  for (Endpoint* endpoint : endpoints_) {
    if (!endpoint->runs()) continue;
    for (std::size_t shard = 0; shard <= shards_.size(); ++shard) {
      const bool is_link = shard < shards_.size();
      const Instant time = is_link ? endpoint->links[shard].next_deadline() : endpoint->wake_at;
      if (time >= due) continue;
      due = time;
      next = endpoint;
      link = is_link ? std::optional(shard) : std::nullopt;
    }
  }
  std::optional<std::size_t> ticking;
  for (std::size_t shard = 0; shard < shards_.size(); ++shard) {
    if (stopped_[shard] || shards_[shard].next_deadline() >= due) continue;
    due = shards_[shard].next_deadline();
    ticking = shard;
  }
  if (!packets_.empty() && packets_.begin()->first <= due) {
    auto first = packets_.extract(packets_.begin());
    now_ = std::max(now_, first.key());
    return deliver(std::move(first.mapped()));
  }
  now_ = std::max(now_, due);
  if (ticking) return tick_shard(*ticking);
  if (next != nullptr) link ? tick(next->index, *link) : next->act();
}

void SimNetwork::run_until(const std::function<bool()>& done) {
  for (const Instant limit = now_ + 1h; !done(); step()) {
    if (now_ > limit) throw Error("the simulation is stuck");
  }
}

void SimNetwork::run_for(Duration duration) {
  const Instant end = now_ + duration;
  run_until([&] { return now_ >= end; });
}

}  // namespace easgd::test
