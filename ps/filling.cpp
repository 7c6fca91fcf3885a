#include "ps/filling.h"

#include <algorithm>

namespace easgd::ps {
namespace {

constexpr std::size_t kMostDonors = 4;
constexpr Duration kTimeForDonors = std::chrono::milliseconds(500);

}  // namespace

Filling::Filling(std::size_t size, bool restarted, Instant now, Duration lease)
    : size_(size),
      done_(size == 0),
      enough_from_(restarted ? now + kTimeForDonors : now),
      chief_from_(restarted ? now + lease + protocol::kTimeToReconnect : now),
      from_replicas_(restarted) {}

bool Filling::wants(std::uint32_t rank, const Seat& seat, Instant now) {
  if (done_ || !seat.presence().has_weights) return false;
  // No donor is sending, or those that started over have sent enough and yet left gaps.
  const bool stuck =
      covered_ < size_ &&
      std::all_of(donors_.begin(), donors_.end(), [&](const auto& d) { return d.second >= size_; });
  const bool eligible = rank == protocol::kChiefRank
                            ? stuck && now >= chief_from_
                            : from_replicas_ && (donors_.size() < kMostDonors || stuck);
  if (eligible) donors_.try_emplace(rank, 0);
  if (stuck && donors_.contains(rank)) donors_[rank] = 0;
  return donors_.contains(rank) && donors_[rank] < size_;
}

std::optional<std::size_t> Filling::take(const protocol::Request& request) {
  const auto donor = donors_.find(request.sender.rank);
  if (done_ || donor == donors_.end() || takings_.size() >= kMaxChunks) return std::nullopt;
  donor->second += request.count;
  const std::size_t earlier = takings_[request.offset]++;
  if (earlier == 0) covered_ += request.count;
  return earlier;
}

void Filling::review(const Roster& roster, Instant now) {
  if (done_) return;
  const auto unfinished = [&](const auto& donor) { return donor.second < size_; };
  const auto& seats = roster.seats();
  const auto is_empty_handed = [&](const Seat& seat) {
    return seat.is_present(now) && !seat.presence().has_weights;
  };
  std::erase_if(donors_, [&](const auto& donor) {
    return unfinished(donor) && donor.first < seats.size() &&
           (!seats[donor.first].is_present(now) || is_empty_handed(seats[donor.first]));
  });
  if (!roster.is_open() && std::all_of(seats.begin(), seats.end(), is_empty_handed))
    chief_from_ = now;
  const bool enough = now >= enough_from_ || donors_.size() >= kMostDonors ||
                      (!roster.is_open() && donors_.size() == roster.seats().size());
  done_ = covered_ >= size_ && enough &&
          std::none_of(donors_.begin(), donors_.end(), [&](const auto& donor) {
            return unfinished(donor) && donor.first != protocol::kChiefRank;
          });
  if (done_) takings_.clear();
}

std::string Filling::sources() const {
  const std::size_t replicas = donors_.size() - donors_.count(protocol::kChiefRank);
  if (replicas == 0) return "the chief";
  return std::to_string(replicas) + (replicas == 1 ? " worker" : " workers");
}

}  // namespace easgd::ps
