#include <fcntl.h>
#include <sys/file.h>

#include <cstring>
#include <filesystem>
#include <numeric>

#include "easgd/base/appended_file.h"
#include "easgd/base/file.h"
#include "easgd/storage/checkpoints.h"
#include "test/support/checks.h"

namespace easgd::test {
namespace {

std::vector<Variable> one_variable(const Shape& shape, const VariableOptions& options = {}) {
  VariableRegistry registry;
  return {registry.get_variable("w", shape, options)};
}

/// Checkpoints whose weights and step count all equal their number.
struct Saved {
  explicit Saved(int count, std::size_t keep = 5) {
    for (int number = 1; number <= count; ++number) {
      const std::vector<float> weights(16, static_cast<float>(number));
      checkpoints.add(*claim, {{.steps = static_cast<std::uint64_t>(number)}, {{"a.b", "c"}}},
                      variables, weights.data(), {});
      checkpoints.prune(*claim, keep);
    }
  }

  float newest() const {
    std::vector<float> weights(16);
    const Manifest manifest = checkpoints.load(variables, weights.data()).value();
    CHECK(static_cast<float>(manifest.work.steps) == weights[0]);
    CHECK(manifest.settings.at("a.b") == "c");
    return weights[0];
  }

  TempFolder folder;
  std::unique_ptr<FolderClaim> claim = FolderClaim::take_after(folder.path(""), {}, 0);
  Checkpoints checkpoints{folder.path("c")};
  std::vector<Variable> variables = one_variable({4});
};

}  // namespace

TEST_CASE("channels-last weights are saved in PyTorch's order", "[storage]") {
  const TempFolder folder;
  const auto variables = one_variable({2, 2, 1, 3}, {.channels_last = 2});
  std::vector<float> weights(12);
  std::iota(weights.begin(), weights.end(), 0.0F);
  save_tensors(folder.path("m"), variables, weights.data(), {{"note", "kept"}});

  const std::string bytes = read_file(folder.path("m"));
  std::vector<float> in_file(12);
  std::memcpy(in_file.data(), &bytes[bytes.size() - 48], 48);
  CHECK(in_file == std::vector<float>{0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11});
  std::vector<float> loaded(12);
  CHECK(load_tensors(folder.path("m"), variables, loaded.data()).at("note") == "kept");
  CHECK(loaded == weights);
}

TEST_CASE("a tensor file cut anywhere is refused, and changes no weight", "[storage]") {
  const TempFolder folder;
  const auto variables = one_variable({3});
  std::vector<float> weights{1, 2, 3};
  save_tensors(folder.path("m"), variables, weights.data(), {});
  const std::string whole = read_file(folder.path("m"));
  weights = {7, 7, 7};
  for (std::size_t length = 0; length < whole.size(); ++length) {
    const std::string path = folder.write("cut", whole.substr(0, length));
    check_refused([&] { load_tensors(path, variables, weights.data()); }, {"damaged"});
  }
  CHECK(weights == std::vector<float>{7, 7, 7});
}

TEST_CASE("only the newest checkpoints are kept", "[storage]") {
  const Saved saved(4, 2);
  CHECK(saved.newest() == 4);
  CHECK(file_exists(saved.folder.path("c/00000003")));
  CHECK_FALSE(file_exists(saved.folder.path("c/00000002")));
}

TEST_CASE("a damaged or unfinished checkpoint gives way to the one before", "[storage]") {
  const Saved saved(2);
  SECTION("a flipped bit") {
    std::string bytes = read_file(saved.folder.path("c/00000002/center.safetensors"));
    bytes.back() ^= 1;
    saved.folder.write("c/00000002/center.safetensors", bytes);
  }
  SECTION("a broken manifest") { saved.folder.write("c/00000002/manifest.json", "{\"format\": 1"); }
  SECTION("no manifest") { std::filesystem::remove(saved.folder.path("c/00000002/manifest.json")); }
  CHECK(saved.newest() == 1);
}

TEST_CASE("no flipped bit of a checkpoint gives other content", "[storage]") {
  const Saved saved(2);
  for (const std::string name : {"c/00000002/manifest.json", "c/00000002/center.safetensors"}) {
    const std::string whole = read_file(saved.folder.path(name));
    int passed_over = 0;
    for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
      std::string bytes = whole;
      bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
      saved.folder.write(name, bytes);
      passed_over += saved.newest() == 1 ? 1 : 0;  // Which checks what it reads.
    }
    CHECK(passed_over > 0.8 * 8 * static_cast<double>(whole.size()));
    saved.folder.write(name, whole);
  }
}

TEST_CASE("a pinned checkpoint outlasts newer ones", "[storage]") {
  const Saved saved(4);
  CHECK(saved.checkpoints.pin(*saved.claim, 1) == 1);
  CHECK(saved.checkpoints.pin(*saved.claim, 2) == 2);
  saved.checkpoints.prune(*saved.claim, 1);
  CHECK(saved.checkpoints.first_pinned() == 1);
  CHECK(file_exists(saved.folder.path("c/00000002")));
  CHECK_FALSE(file_exists(saved.folder.path("c/00000003")));
}

TEST_CASE("a holder that has lost its claim can change nothing", "[storage]") {
  const Saved saved(2);
  const std::string path = saved.folder.write("model", "old");
  std::unique_ptr<FolderClaim> successor;
  // It is deposed between making a file and putting it in place.
  CHECK_THROWS_AS(saved.claim->publish(path,
                                       [&](const std::string& draft) {
                                         write_file(draft, {"new"});
                                         successor =
                                             FolderClaim::take_after(saved.folder.path(""), {}, 1);
                                       }),
                  ClaimLost);
  CHECK_THROWS_AS(saved.checkpoints.prune(*saved.claim, 1), ClaimLost);
  CHECK(read_file(path) == "old");
  CHECK(file_exists(saved.folder.path("c/00000001/manifest.json")));
  CHECK(FolderClaim::take_after(saved.folder.path(""), {}, 1) == nullptr);
  CHECK(FolderClaim::take_after(saved.folder.path(""), {}, 0) == nullptr);
  CHECK(successor->is_held());
}

TEST_CASE("a death in the middle of a claim leaves the folder its job's", "[storage]") {
  const TempFolder folder;
  const auto first = FolderClaim::take_after(folder.path(""), {"ours"}, 0);
  for (const char* term : {".claims/2", ".claims/3"}) make_folder(folder.path(term));
  const FolderClaim::Holder last = FolderClaim::holder_of(folder.path("")).value();
  CHECK(last.term == 3);
  CHECK(last.servers == "ours");
  CHECK(FolderClaim::take_after(folder.path(""), {"ours", true}, last.term) != nullptr);
  CHECK(!first->is_held());
}

TEST_CASE("a running job of the first release keeps its folder", "[storage]") {
  const TempFolder folder;
  const auto take = [&] { return FolderClaim::take(folder.path(""), {}, "job", {}); };
  Descriptor lock(::open(folder.write(".lock", "").c_str(), O_RDWR | O_CLOEXEC));
  REQUIRE(::flock(lock.get(), LOCK_EX) == 0);
  check_refused(take, {"another job is running"});
  lock = {};
  CHECK(take()->is_held());
}

TEST_CASE("an appended file loses a torn last line", "[storage]") {
  const TempFolder folder;
  const std::string path = folder.write("lines", "one\ntw");
  AppendedFile::open(path)->append("three\n");
  CHECK(read_file(path) == "one\nthree\n");
}

TEST_CASE("checkpoints that cannot be used are never silently replaced", "[storage]") {
  Saved saved(1);
  std::string expected;
  SECTION("all damaged") {
    saved.folder.write("c/00000001/center.safetensors", "");
    expected = "every checkpoint";
  }
  SECTION("a later format") {
    saved.folder.write("c/00000001/manifest.json", "{\"format\": 7}");
    expected = "it has format 7";
  }
  SECTION("another model") {
    saved.variables = one_variable({2, 2});
    expected = "its w is [4], not [2, 2]";
  }
  check_refused([&] { saved.newest(); }, {expected});
}

}  // namespace easgd::test
