#include "python/native/group.h"

#include <cstring>

#include "easgd/config/document.h"

namespace easgd::python {

namespace nb = nanobind;

namespace {

template <class Plain>
Plain from_bytes(const nb::bytes& bytes) {
  Plain value;
  if (bytes.size() != sizeof value)
    throw InputError("the ranks of this group have different releases of easgd");
  std::memcpy(static_cast<void*>(&value), bytes.c_str(), sizeof value);
  return value;
}

Job job_of(const LeadersJob& given, std::uint32_t rank) {
  Options config = Options::parse(given.config_json, "the first rank's config");
  for (const char* key : {"cluster=null", "train.init_from=null", "train.chief_trains=false"})
    config::assign(config, key);
  ClusterDescription described{.task = Task{"worker", static_cast<int>(rank)},
                               .partial = given.trainers == 0};
  std::vector<Address> servers;
  for (const std::string& each : given.servers) servers.push_back(Address::parse(each));
  described.cluster.add_job("ps", servers);
  std::vector<Address> workers;  // Only their number matters.
  while (workers.size() < given.trainers)
    workers.push_back({"worker-" + std::to_string(workers.size()), 1});
  described.cluster.add_job("worker", workers);
  return make_job(config, described);
}

}  // namespace

void LentChannel::connect(std::uint64_t incarnation, const std::vector<Address>& servers) {
  const nb::gil_scoped_acquire gil;
  nb::list addresses;
  for (const Address& each : servers) addresses.append(each.to_string().c_str());
  channel_.attr("connect")(incarnation, addresses);
}

void LentChannel::send(const worker::Order& order) {
  const nb::gil_scoped_acquire gil;
  channel_.attr("send")(nb::bytes(&order, sizeof order));
}

std::vector<worker::FollowerReport> LentChannel::poll() {
  const nb::gil_scoped_acquire gil;
  std::vector<worker::FollowerReport> reports;
  for (const nb::handle each : channel_.attr("poll")())
    reports.push_back(from_bytes<worker::FollowerReport>(nb::cast<nb::bytes>(each)));
  return reports;
}

FollowerSession::FollowerSession(const LeadersJob& job, const protocol::Sender& sender,
                                 const VariableRegistry& variables, Share share, nb::object replica)
    : FollowerSession(job_of(job, sender.id), job.samples, sender, variables, std::move(share),
                      std::move(replica)) {}

FollowerSession::FollowerSession(const Job& job, std::uint64_t samples,
                                 const protocol::Sender& sender, const VariableRegistry& variables,
                                 Share share, nb::object replica)
    : replica_(std::move(replica)),
      training_(job, std::make_unique<task::ForeignOptimizer>(job, no_rate_), variables, samples),
      follower_(training_, sender, std::move(share),
                arenas_of(replica_, variables.arena_size(), job.settings.elastic.sends_changes())) {
}

void FollowerSession::obey(const nb::bytes& order, const std::optional<Arena>& spare) {
  const auto plain = from_bytes<worker::Order>(order);
  const nb::gil_scoped_release released;
  follower_.obey(plain, spare ? spare->data() : nullptr);
}

nb::bytes FollowerSession::report() {
  const worker::FollowerReport plain = follower_.report();
  return nb::bytes(&plain, sizeof plain);
}

}  // namespace easgd::python
