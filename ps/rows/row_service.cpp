#include "ps/rows/row_service.h"

#include <fmt/format.h>

#include "easgd/base/log.h"
#include "easgd/base/text.h"

namespace easgd::ps {

struct RowService::Tables {
  Tables(tables::Setup given, const OptimizerMaker& make_optimizer, std::uint64_t incarnation)
      : setup(std::move(given)), server(setup, make_optimizer, incarnation) {}
  Tables(const Tables&) = delete;
  Tables& operator=(const Tables&) = delete;
  ~Tables() { stop.request_stop(); }

  tables::Setup setup;
  RowServer server;
  std::optional<RowCopy> copy;
  std::stop_source stop;
  std::future<Refill> refill;
};

RowService::RowService(RowServiceOptions options, Place place)
    : options_(std::move(options)), place_(std::move(place)) {
  if (!options_.make_optimizer)
    options_.make_optimizer = [](const std::string& json) { return make_optimizer(json); };
}

RowService::~RowService() = default;

void RowService::follow(std::uint64_t generation) {
  if (std::exchange(generation_, generation) == generation) return;
  tables_.reset();
  load_ = {};
  failure_.clear();
}

void RowService::guard(const std::function<void()>& work) {
  if (!failure_.empty()) return;
  try {
    work();
  } catch (const std::bad_alloc&) {
    failure_ = "its memory is used up; add servers, or set min_count or expire_after_steps";
  } catch (const std::exception& failure) {
    failure_ = failure.what();
  }
  if (!failure_.empty()) log::error(printable(failure_));
}

void RowService::set_up(const std::string& setup, Instant now) {
  auto made = std::make_unique<Tables>(tables::Setup::parse(setup), options_.make_optimizer,
                                       place_.incarnation);
  const std::vector<std::string>& named = made->setup.servers;
  const auto neighbour = [&](std::size_t distance) {
    const std::size_t index = (place_.index + distance) % named.size();
    // A client may reach the servers by other addresses than they reach each other.
    const Address address = options_.addresses.size() == named.size()
                                ? options_.addresses[index]
                                : Address::parse(named[index]);
    return Neighbour{{{address}, place_.secret}, generation_, place_.lease};
  };
  if (named.size() == 1) {
    made->server.fill(nullptr, 0, now);
  } else {
    made->copy.emplace(made->setup, neighbour(named.size() - 1));
    made->refill = std::async(std::launch::async, take_rows_back, std::cref(made->setup),
                              neighbour(1), made->stop.get_token());
  }
  tables_ = std::move(made);
}

void RowService::take_refill(Instant now) {
  std::future<Refill>& coming = tables_->refill;
  if (!coming.valid() || coming.wait_for(Duration{}) != std::future_status::ready) return;
  Refill refill = coming.get();
  const bool has_rows = refill.partition != nullptr;
  tables_->server.fill(std::move(refill.partition), refill.follower, now);
  if (has_rows)
    log::info(fmt::format("holding {} rows, from the next server", tables_->server.load().rows));
}

protocol::RowReply RowService::answer(const protocol::RowRequest& request, Instant now) {
  protocol::RowReply reply;
  if (generation_ != 0 && request.generation == generation_) {
    guard([&] {
      if (!tables_ && !request.setup.empty()) set_up(request.setup, now);
      if (!tables_) return;
      take_refill(now);
      if (request.operation != protocol::RowOperation::kScanCopy) {
        reply = tables_->server.answer(request, now);
      } else if (tables_->copy) {
        reply = tables_->copy->scan(request);
      }
    });
    if (!failure_.empty())
      reply = {.outcome = protocol::RowReply::Outcome::kRefused, .reason = failure_};
  }
  reply.number = request.number;
  reply.incarnation = place_.incarnation;
  return reply;
}

void RowService::tick(Instant now) {
  if (!tables_) return;
  guard([&] {
    take_refill(now);
    tables_->server.tick(now);
    load_ = tables_->server.load();
    if (tables_->copy) {
      load_.bytes += tables_->copy->bytes();
      if (const std::string why = tables_->copy->failure(); !why.empty())
        throw Error("it cannot copy the previous server's rows: " + why);
    }
    if (load_.bytes <= options_.max_bytes) return;
    throw Error(fmt::format(
        "its {} rows and its copy of another server's take {}, which is all that its memory "
        "holds; add servers, or set min_count or expire_after_steps",
        load_.rows, format_bytes(static_cast<double>(load_.bytes))));
  });
}

protocol::RowLoad RowService::load() const {
  protocol::RowLoad load = load_;
  if (tables_) load.state = tables_->server.state();
  return load;
}

std::vector<std::string> RowService::take_warnings() {
  return tables_ ? tables_->server.take_warnings() : std::vector<std::string>();
}

}  // namespace easgd::ps
