// The emulated link, and the period that adapts to a link.

#include <cmath>

#include "easgd/config/settings.h"
#include "easgd/transport/emulated_link.h"
#include "test/support/checks.h"
#include "worker/period_tuner.h"

namespace easgd::test {
namespace {

/// 100 Ethernet frames, which take 0.1 s at this speed.
constexpr std::size_t kParcelFloats = std::size_t{100} * 1448 / sizeof(float);
constexpr Emulation kSlowLink{1514 * 8 * 1000, std::chrono::milliseconds(20)};

EmulatedLink::Parcel parcel_for(std::size_t shard) {
  return {protocol::Reply{.payload = protocol::Payload::allocate(kParcelFloats)}, shard};
}

long due_in_ms(const EmulatedLink& link) {
  return std::lround(1000 * to_seconds(link.next_due() - Instant()));
}

Settings parse_settings(const std::string& text) {
  Options root = Options::parse(text, "job.yaml");
  return read_settings(root, {});
}

std::uint64_t period_after(worker::PeriodTuner& tuner, const worker::PeriodTuner::Sample& sample) {
  for (int exchange = 0; exchange < 80; ++exchange) tuner.observe(sample);
  return tuner.period();
}

}  // namespace

TEST_CASE("an emulated message takes its time once, and waits for those before it", "[pacing]") {
  EmulatedPort port(kSlowLink);
  for (std::size_t shard = 0; shard < 3; ++shard) port.out.put(parcel_for(shard), Instant());
  for (const long leaves_at : {0, 100, 200}) {
    CHECK(due_in_ms(port.out) == leaves_at);
    const Instant now = port.out.next_due();
    CHECK_FALSE(port.out.take(now - Duration(1)));
    port.in.put(port.out.take(now).value(), now);
  }
  port.in.drop(1);
  CHECK(due_in_ms(port.in) == 120);
  CHECK(port.in.take(port.in.next_due()).value().shard == 0);
  CHECK(due_in_ms(port.in) == 320);
}

TEST_CASE("senders share a receiver's link, which saves nothing up while idle", "[pacing]") {
  EmulatedPort port(kSlowLink);
  for (std::size_t sender = 0; sender < 2; ++sender)
    port.in.put(parcel_for(sender), Instant(std::chrono::seconds(5)));
  CHECK(due_in_ms(port.in) == 5120);
  port.in.take(port.in.next_due());
  CHECK(due_in_ms(port.in) == 5220);
}

TEST_CASE("a link is written with units", "[pacing]") {
  for (const char* speed : {"100Mbit", "100 mbit/s", "100Mbps", "0.1Gbit", "1e5kbit"}) {
    const std::string text =
        "network: {emulate: {delay: 500us, bandwidth: " + std::string(speed) + "}}";
    CHECK(parse_settings(text).network.emulate->describe() == "100 Mbit/s, 0.5 ms one way");
  }
  for (const std::string wrong :
       {"bandwidth: 100", "bandwidth: 100MBps", "bandwidth: 100MB/s", "bandwidth: -1Gbit",
        "bandwidth: infGbit", "delay: 10", "delay: 3s", "delay: -1ms"}) {
    CAPTURE(wrong);
    check_refused([&] { parse_settings("network: {emulate: {" + wrong + "}}"); },
                  {"job.yaml:1", "such as"});
  }
}

TEST_CASE("the period is the shortest that hides an exchange, and follows the link", "[pacing]") {
  worker::PeriodTuner tuner;
  CHECK(period_after(tuner, {0.002, 0.099}) == 50);
  CHECK(period_after(tuner, {0.002, 0.399}) == 200);
  CHECK(period_after(tuner, {0.002, 0.001}) == 1);
  CHECK(period_after(tuner, {0.002, 0.001, 0.49}) == 10);
}

TEST_CASE("clocked rounds are refused in a deterministic run", "[pacing]") {
  check_refused(
      [] { parse_settings("elastic: {algorithm: async_diloco}\ntrain: {deterministic: true}"); },
      {"elastic.algorithm", "such as diloco"});
}

TEST_CASE("an automatic period is refused where it cannot work", "[pacing]") {
  for (const std::string obstacle :
       {"algorithm: local_sgd}", "overlap: false}", "moving_rate: tensorflow}",
        "}\ntrain: {deterministic: true}"}) {
    CAPTURE(obstacle);
    check_refused([&] { parse_settings("elastic: {communication_period: auto, " + obstacle); },
                  {"communication_period", "a number"});
  }
}

}  // namespace easgd::test
