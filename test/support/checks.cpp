#include "test/support/checks.h"

#include <cmath>
#include <filesystem>
#include <fstream>

#include "easgd/base/random.h"
#include "easgd/error.h"

namespace easgd::test {

void check_close(std::span<const float> actual, std::span<const float> expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]))) continue;
    FAIL("value " << i << " of " << actual.size() << " is " << actual[i] << ", not "
                  << expected[i]);
  }
}

void check_refused(const std::function<void()>& action, std::initializer_list<std::string> words) {
  try {
    action();
  } catch (const InputError& failure) {
    const std::string message = failure.what();
    for (const std::string& word : words) {
      CAPTURE(message, word);
      CHECK(message.find(word) != std::string::npos);
    }
    return;
  }
  FAIL_CHECK("not refused; expected a message with: " << (words.size() > 0 ? *words.begin() : ""));
}

std::vector<float> random_floats(std::size_t count, std::uint64_t seed, double low, double high) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.uniform(low, high));
  return values;
}

TempFolder::TempFolder() : path_(std::filesystem::temp_directory_path() / "easgd-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw Error("cannot make " + path_);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempFolder::write(const std::string& name, const std::string& content) const {
  std::ofstream(path(name), std::ios::binary) << content;
  return path(name);
}

}  // namespace easgd::test
