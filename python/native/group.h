#pragma once

// Both ends of a worker that is several processes. Python carries what they say to each other.

#include "python/native/lent_replica.h"
#include "task/embedded_training.h"
#include "worker/followers.h"

namespace easgd::python {

/// Has the followers' ends, through an `easgd._group_session.Channel`. It is made and destroyed
/// with the GIL held.
class LentChannel final : public worker::FollowerChannel {
 public:
  explicit LentChannel(nanobind::object channel) : channel_(std::move(channel)) {}

  void connect(std::uint64_t incarnation, const std::vector<Address>& servers) override;
  void send(const worker::Order& order) override;
  std::vector<worker::FollowerReport> poll() override;

 private:
  nanobind::object channel_;
};

/// What a follower must know of its leader's job, which its own environment may lack.
struct LeadersJob {
  std::string config_json;
  std::vector<std::string> servers;
  std::size_t trainers = 0;
  std::uint64_t samples = 0;
};

class FollowerSession {
 public:
  /// Throws InputError.
  FollowerSession(const LeadersJob& job, const protocol::Sender& sender,
                  const VariableRegistry& variables, Share share, nanobind::object replica);

  void obey(const nanobind::bytes& order, const std::optional<Arena>& spare);
  nanobind::bytes report();

 private:
  FollowerSession(const Job& job, std::uint64_t samples, const protocol::Sender& sender,
                  const VariableRegistry& variables, Share share, nanobind::object replica);

  nanobind::object replica_;
  std::atomic<double> no_rate_;
  task::EmbeddedTraining training_;
  worker::Follower follower_;
};

}  // namespace easgd::python
