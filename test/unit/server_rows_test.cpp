// A server's rows, its follower's copy of them, and their files.

#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "easgd/base/random.h"
#include "easgd/optimizers/built_in.h"
#include "easgd/storage/row_file.h"
#include "ps/rows/row_server.h"
#include "test/support/checks.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;
using protocol::RowOperation;
using protocol::RowPiece;
using protocol::RowReply;
using protocol::RowRequest;
using Ids = std::vector<std::uint64_t>;

constexpr std::uint64_t kFollower = 77;
constexpr const char* kPlainSgd = R"({"name": "sgd", "learning_rate": 1})";

/// One table of width 1, whose rows start at zero.
tables::Setup setup_of(std::size_t servers, const std::string& optimizer = kPlainSgd) {
  return {.tables = {{.name = "t",
                      .width = 1,
                      .init_stddev = 0,
                      .optimizer = optimizer,
                      .slots = make_optimizer(optimizer)->slots()}},
          .servers = std::vector<std::string>(servers, "127.0.0.1:1")};
}

protocol::Payload payload_of(const Ids& ids, std::initializer_list<float> for_each) {
  std::vector<float> words(2 * ids.size());
  std::memcpy(words.data(), ids.data(), words.size() * sizeof(float));
  for (const float word : for_each) words.insert(words.end(), ids.size(), word);
  return protocol::Payload::copy_of(words.data(), words.size());
}

class TestServer {
 public:
  explicit TestServer(tables::Setup given)
      : setup(std::move(given)),
        server(
            setup, [](const std::string& json) { return make_optimizer(json); }, 1) {
    server.fill(nullptr, 0, now);
    ask({.operation = RowOperation::kRestore, .is_last = true, .incarnation = 1});
  }

  RowReply ask(const RowRequest& request) { return server.answer(request, now); }

  /// The next push of one use of each id.
  RowRequest push_of(const Ids& ids, float gradient, std::optional<float> fetched = {}) const {
    const auto once = std::bit_cast<float>(1U);
    return {.operation = RowOperation::kTrain,
            .client = 1,
            .sequence = pushes + 1,
            .step = step,
            .pieces = {{fetched ? RowPiece::Kind::kPushWithRows : RowPiece::Kind::kPush, 0,
                        static_cast<std::uint32_t>(ids.size())}},
            .payload = fetched ? payload_of(ids, {once, gradient, *fetched})
                               : payload_of(ids, {once, gradient})};
  }

  bool push(const Ids& ids, float gradient, std::optional<float> fetched = {}) {
    const bool is_taken = ask(push_of(ids, gradient, fetched)).outcome == RowReply::Outcome::kDone;
    pushes += is_taken ? 1 : 0;
    return is_taken;
  }

  std::vector<float> read(const Ids& ids) {
    const RowReply reply =
        ask({.operation = RowOperation::kRead,
             .step = step,
             .pieces = {{RowPiece::Kind::kFetch, 0, static_cast<std::uint32_t>(ids.size())}},
             .payload = payload_of(ids, {})});
    return {reply.payload.data, reply.payload.data + reply.payload.size};
  }

  /// Brings a copy up to date, as the next server does.
  void copy_changes(ps::Partition& copy) {
    for (bool is_last = false; !is_last;) {
      const RowReply reply =
          ask({.operation = RowOperation::kChanges, .client = kFollower, .sequence = ++changes});
      REQUIRE(copy.put(reply));
      is_last = reply.is_last;
    }
  }

  void save(const std::string& path, std::uint64_t since_step) {
    RowFileWriter file(path, setup.tables);
    for (std::uint32_t section = 0; section < 2; ++section) {
      const std::size_t size =
          section == 0 ? sizeof(tables::Record) : setup.tables[0].record_bytes();
      for (RowReply reply; !reply.is_last;) {
        reply = ask({.operation = RowOperation::kScan, .scan = {section, reply.place, since_step}});
        file.add(section, {{reinterpret_cast<const char*>(reply.payload.data),
                            reply.payload.size * sizeof(float)},
                           size});
      }
    }
    file.commit(step);
  }

  tables::Setup setup;
  ps::RowServer server;
  Instant now{1h};
  std::uint64_t step = 1;
  std::uint64_t pushes = 0;
  std::uint64_t changes = 0;
};

Ids ids_from(std::uint64_t first, std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

}  // namespace

TEST_CASE("a record store agrees with a map", "[server_rows]") {
  ps::RecordStore store(sizeof(tables::Record), 3);
  std::map<std::uint64_t, ps::RecordStore::Number> expected;
  Random random(1, 1);
  std::size_t wrong = 0;
  for (int turn = 0; turn < 60'000; ++turn) {
    const std::uint64_t id = (random.next() % 20'000) << 44U;
    const auto known = expected.find(id);
    wrong += store.find(id) != (known != expected.end() ? known->second : ps::RecordStore::kAbsent);
    if (known == expected.end()) {
      expected[id] = store.find_or_add(id);
    } else if (random.next() % 2 == 0) {
      store.erase(known->second);
      expected.erase(known);
    }
  }
  CHECK(wrong == 0);
  CHECK(store.size() == expected.size());
  CHECK(store.end() <= 20'000);
}

TEST_CASE("every 64-bit id has a row of its own", "[server_rows]") {
  TestServer rows(setup_of(1));
  const Ids ids{0, 1000, 1ULL << 48U, 1ULL << 63U, ~0ULL};
  for (std::size_t i = 0; i < ids.size(); ++i) rows.push({ids[i]}, -1 - static_cast<float>(i));
  CHECK(rows.read(ids) == std::vector<float>{1, 2, 3, 4, 5});
  CHECK(rows.read({7}) == std::vector<float>{0});
  CHECK(rows.server.load().rows == 5);
}

TEST_CASE("a push counts once and in its turn, and a bad one not at all", "[server_rows]") {
  TestServer rows(setup_of(1));
  const RowRequest first = rows.push_of({1}, -1);
  RowRequest second = rows.push_of({1}, -10);
  ++second.sequence;
  CHECK(rows.ask(second).outcome == RowReply::Outcome::kLater);
  for (const RowRequest& request : {first, first, second, first, second}) rows.ask(request);
  rows.pushes = 2;
  for (const float bad : {NAN, INFINITY, 1e15F}) rows.push({1}, bad);
  CHECK(rows.read({1}) == std::vector<float>{11});
  CHECK(rows.server.load().bad_pushes == 3);

  RowRequest cut_short = rows.push_of({1, 2}, -1);
  --cut_short.payload.size;
  CHECK(rows.ask(cut_short).outcome == RowReply::Outcome::kRefused);
}

TEST_CASE("an id is admitted by its count, and dropped by its age", "[server_rows]") {
  tables::Setup setup = setup_of(1);
  setup.tables[0].min_count = 3;
  setup.tables[0].expire_after_steps = 10;
  TestServer rows(setup);
  for (int use = 0; use < 2; ++use) rows.push({1, 2, 3}, -1);
  CHECK(rows.server.load().candidates == 3);
  rows.push({1, 2}, -5);
  CHECK(rows.read({1, 2, 3}) == std::vector<float>{5, 5, 0});
  rows.step = 11;
  rows.push({1}, -1);
  CHECK(rows.read({1, 2}) == std::vector<float>{6, 5});
  rows.step = 12;
  rows.push({2, 3}, -1);
  CHECK(rows.read({1, 2, 3}) == std::vector<float>{6, 0, 0});
  for (; rows.step < 100; ++rows.step) {
    rows.read({1});
    rows.server.tick(rows.now);
  }
  CHECK(rows.server.load().rows + rows.server.load().candidates == 0);
}

TEST_CASE("two pushes from one reading of a row count as their sum", "[server_rows]") {
  const std::string name = GENERATE("adagrad", "ftrl");
  tables::Setup setup = setup_of(
      1, R"({"learning_rate": 1, "initial_accumulator_value": 1e-6, "name": ")" + name + "\"}");
  setup.tables[0].can_be_revised = true;
  TestServer rows(setup);
  rows.push({1}, -3, 0);
  rows.push({1}, -2, 0);
  rows.push({2}, -5);
  rows.push({1, 2}, 4);
  check_close(rows.read({1}), rows.read({2}), 1e-4);
}

TEST_CASE("a server takes no push that its copy would lack for over a second", "[server_rows]") {
  TestServer rows(setup_of(2));
  const Ids ids = ids_from(1, 70'000);  // More than a message holds.
  CHECK_FALSE(rows.push(ids, -1));
  rows.ask({.operation = RowOperation::kFollow, .client = kFollower});
  auto copy = std::make_unique<ps::Partition>(rows.setup);
  for (int round = 0; round < 2; ++round) rows.copy_changes(*copy);
  REQUIRE(rows.push(ids, -1));
  rows.now += 1001ms;
  CHECK_FALSE(rows.push({1}, -1));
  for (int round = 0; round < 2; ++round) rows.copy_changes(*copy);
  const RowRequest copied = rows.push_of({1}, -1);
  REQUIRE(rows.push({1}, -1));
  rows.copy_changes(*copy);

  TestServer restarted(setup_of(2));
  restarted.server.fill(std::move(copy), kFollower, restarted.now);
  CHECK(restarted.ask(copied).outcome == RowReply::Outcome::kDone);
  CHECK(restarted.read({1, 2, 70'000}) == std::vector<float>{2, 1, 1});
  CHECK(restarted.server.load().rows == ids.size());
}

TEST_CASE("a chain of row files gives the newest of each live row", "[server_rows]") {
  tables::Setup setup = setup_of(1);
  setup.tables[0].expire_after_steps = 10;
  TestServer rows(setup);
  const TempFolder folder;
  rows.push(ids_from(0, 100), -1);
  rows.step = 5;
  rows.push(ids_from(50, 100), -2);
  rows.save(folder.path("whole"), 0);
  rows.step = 12;
  rows.push(ids_from(140, 20), -4);
  rows.save(folder.path("changes"), 6);

  std::deque<RowFile> chain;
  for (const char* name : {"whole", "changes"}) chain.emplace_back(folder.path(name)).verify();
  CHECK(chain.back().count(1) == 20);
  Ids ids;
  std::vector<float> values;
  scan_chain(chain, 0, [&](tables::Records records) {
    for (std::size_t i = 0; i < records.size(); ++i) {
      ids.push_back(std::uint64_t{records[i].id});
      values.push_back(*records[i].values());
    }
  });
  CHECK(ids.size() == 110);
  CHECK(std::ranges::is_sorted(ids, {}, tables::key_of));
  CHECK(values == rows.read(ids));

  const std::string sound = read_file(folder.path("changes"));
  for (std::size_t at = 0; at < sound.size(); at += 7) {
    std::string damaged = sound;
    damaged[at] = static_cast<char>(~damaged[at]);
    for (const std::string& bytes : {damaged, sound.substr(0, at)})
      check_refused([&] { RowFile(folder.write("damaged", bytes)).verify(); }, {"damaged"});
  }
}

}  // namespace easgd::test
