#include <fmt/format.h>
#include <rapidcheck.h>

#include <bit>
#include <cmath>
#include <set>

#include "data/data.h"
#include "data/ids.h"
#include "data/numbers.h"
#include "easgd/storage/numpy_file.h"
#include "easgd/storage/tfrecord.h"
#include "easgd/worker.h"
#include "test/support/checks.h"

namespace easgd::test {
namespace {

int pick(int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

Data data_of(const std::string& yaml, Labels::Kind labels = Labels::Kind::kClasses,
             std::size_t workers = 0) {
  Data data(Options::parse(yaml), Registries::built_in().data, {}, labels, workers);
  data.survey();
  return data;
}

/// Each sample's values, and then its label.
std::vector<float> values_of(const Data& data) {
  std::vector<float> all;
  const std::size_t size = data.preparation().shape().front();
  data.scan(Split::kTrain, false)(3, [&](const Batch& batch) {
    for (int row = 0; row < batch.rows; ++row) {
      all.insert(all.end(), batch.inputs + row * size, batch.inputs + (row + 1) * size);
      all.push_back(static_cast<float>(batch.labels[row]));
    }
  });
  return all;
}

std::vector<float> read_csv(const std::string& text,
                            const std::string& keys = "numeric: [a], label: y") {
  const TempFolder folder;
  return values_of(data_of(
      fmt::format("{{train: {}, normalize: none, {}}}", folder.write("t.csv", text), keys)));
}

using Sheet = std::vector<std::vector<std::string>>;

std::string quoted_cell(const std::string& cell) {
  std::string text = "\"";
  for (const char letter : cell) text.append(letter == '"' ? 2 : 1, letter);
  return text + '"';
}

/// The sheet, whose first row is its header and whose first column is numbers, in a random dialect.
std::string as_someone_saves_it(Sheet sheet) {
  const char delimiter = ",;\t|"[pick(0, 3)];
  const std::string end = std::array{"\n", "\r\n", "\r"}.at(pick(0, 2));
  const std::string gap = pick(0, 1) == 0 ? "" : " ";
  const bool commas = delimiter != ',' && pick(0, 1) == 0;
  const bool quotes_all = pick(0, 1) == 0;
  std::string text =
      pick(0, 1) == 0 ? "" : "Quarterly figures" + std::string(pick(0, 2), delimiter) + end;
  if (pick(0, 1) == 0) sheet.front() = {"A", "The Kind", "Y"};
  if (pick(0, 2) == 0) sheet.erase(sheet.begin());
  for (std::vector<std::string>& row : sheet) {
    if (commas) std::replace(row[0].begin(), row[0].end(), '.', ',');
    if (pick(0, 9) == 0) text += std::string(pick(0, 2), delimiter) + end;
    for (const std::string& cell : row) {
      const bool quotes =
          quotes_all || cell.find_first_of(std::string("\"\n") + delimiter) != std::string::npos;
      text += gap + (quotes ? quoted_cell(cell) : cell) +
              (&cell == &row.back() ? end : std::string(1, delimiter));
    }
  }
  if (pick(0, 1) == 0) text.resize(text.size() - end.size());
  if (pick(0, 2) != 0) return pick(0, 1) == 0 ? text : "\xef\xbb\xbf" + text;
  std::string wide = "\xff\xfe";
  for (const char letter : text) wide += {letter, 0};
  return wide;
}

/// A protobuf field that has a length, below 128.
std::string field(int number, const std::string& content) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(content.size())} +
         content;
}

std::string entry(const std::string& name, int kind, const std::string& list) {
  return field(1, field(1, name) + field(2, field(kind, list)));
}

/// Files of rows whose one value, and label, is their number.
std::string numbered_files(const TempFolder& folder, int files, int rows) {
  for (int file = 0; file < files; ++file) {
    std::string text = "a,y\n";
    for (int row = file * rows; row < (file + 1) * rows; ++row)
      text += fmt::format("{0},{0}\n", row);
    folder.write(fmt::format("part-{}.csv", file), text);
  }
  return fmt::format("train: {}\nnumeric: [a]\nlabel: y\nnormalize: none\n",
                     folder.path("part-*.csv"));
}

std::vector<std::int32_t> drawn(Feed& feed, std::size_t count) {
  std::vector<float> inputs(count);
  std::vector<std::int32_t> labels(count);
  feed.next(inputs.data(), labels);
  CHECK(std::equal(inputs.begin(), inputs.end(), labels.begin()));
  return labels;
}

}  // namespace

TEST_CASE("lists and logarithms apply to columns that are found", "[data]") {
  const std::string sheet = "a,b,y\n3,5|6,0\n0,7|8,1\n";
  check_close(read_csv(sheet, "label: y, log: [a], lists: {b: 2}"),
              std::vector<float>{std::log(4.0F), 5, 6, 0, 0, 7, 8, 1}, 1e-6);
  check_refused([&] { read_csv(sheet, "label: y, log: [c]"); }, {"log", "\"c\" is in neither"});
}

TEST_CASE("a CSV file reads the same however it was saved", "[properties]") {
  CHECK(rc::check([] {
    Sheet sheet{{"a", "the_kind", "y"}};
    std::string clean = "a,the_kind,y\n";
    for (int rows = pick(4, 9); rows > 0; --rows) {
      const std::string kind =
          std::array{"red", "dark, red", "5\" nail", "a;b", "two\nlines", "17", "?"}.at(pick(0, 6));
      const std::vector<std::string>& row = sheet.emplace_back(
          std::vector<std::string>{fmt::format("{:.2f}", pick(-300000, 300000) / 100.0), kind,
                                   pick(0, 1) == 0 ? "no" : "yes"});
      clean += row[0] + "," + quoted_cell(kind) + "," + row[2] + "\n";
    }
    const std::string keys =
        "columns: [a, the_kind, y], numeric: [a], categorical: [the_kind], label: y, class_names: "
        "[no, yes]";
    const std::string messy = as_someone_saves_it(sheet);
    RC_LOG() << messy;
    const std::vector<float> values = read_csv(messy, keys);
    RC_ASSERT(values == read_csv(clean, keys));
    RC_ASSERT(values.size() == 4 * (sheet.size() - 1));
    RC_ASSERT(values.front() == std::stof(sheet[1][0]));
  }));
}

TEST_CASE("an array's header reads back, and any other length is refused", "[properties]") {
  CHECK(rc::check([] {
    Shape shape(pick(0, 4));
    std::size_t bytes = 4;
    for (std::int64_t& side : shape) bytes *= side = pick(1, 5);
    const std::string file = npy_header("<f4", shape) + std::string(bytes, 0);
    RC_ASSERT(parse_npy(file, "x").shape == shape);
    RC_ASSERT_THROWS_AS(parse_npy(file.substr(0, pick(0, static_cast<int>(file.size()) - 1)), "x"),
                        InputError);
  }));
}

TEST_CASE("a stream's positions are every record once a pass, whoever reads which",
          "[properties]") {
  CHECK(rc::check([] {
    const TempFolder folder;
    const int files = pick(1, 6);
    const int rows = pick(1, 9);
    const Data data = data_of(numbered_files(folder, files, rows) +
                              fmt::format("stream: true\nshuffle_buffer: {}", pick(1, 12)));
    DataCut cut = data.cut(1);
    cut.epochs = 2;
    const std::array feeds{data.feed(0, 1, 4), data.feed(1, 2, 4)};
    for (const auto& feed : feeds) feed->restart(cut, 0);
    // Short runs, last first, and on past each part's end.
    std::multiset<std::int32_t> seen;
    const std::uint64_t run = pick(1, 7);
    for (std::uint32_t part = 0; part < cut.parts; ++part) {
      for (std::uint64_t at = (2UL * files * rows / run + 1) * run; at > 0; at -= run) {
        Feed& feed = *feeds.at(pick(0, 1));
        feed.queue({part * kPartSize + at - run, part * kPartSize + at});
        std::vector<float> inputs(run);
        std::vector<std::int32_t> labels(run);
        labels.resize(feed.next(inputs.data(), labels));
        seen.insert(labels.begin(), labels.end());
      }
    }
    RC_ASSERT(std::ssize(seen) == 2 * files * rows);
    for (const std::int32_t label : seen) RC_ASSERT(seen.count(label) == 2U);
  }));
}

TEST_CASE("a stream takes another worker's count, unless its own file is longer", "[data]") {
  const TempFolder folder;
  const Data data = data_of(numbered_files(folder, 1, 50) + "stream: true\nshuffle_buffer: 10");
  DataCut cut = data.cut(1);
  cut.epochs = 2;
  const auto length_after_reading = [&](std::uint64_t assumed, Interval positions) {
    const auto feed = data.feed(0, 1, 4);
    feed->restart(cut, 0);
    feed->assume(0, assumed);
    feed->queue(positions);
    std::vector<float> inputs(positions.size());
    std::vector<std::int32_t> labels(positions.size());
    CHECK(feed->next(inputs.data(), labels) == positions.size());
    return feed->length(0, false);
  };
  CHECK(length_after_reading(50, {50, 55}) == kUnknownLength);
  CHECK(length_after_reading(25, {45, 50}) == 50);
}

TEST_CASE("a stream mixes small files, and reports a bad row where it is", "[data]") {
  const TempFolder folder;
  const std::string yaml = numbered_files(folder, 3, 50) + "stream: true\n";
  std::set<std::int32_t> files;
  for (const std::int32_t label : drawn(*data_of(yaml).feed(0, 1, 4), 30)) files.insert(label / 50);
  CHECK(files.size() == 3);

  const Data in_order = data_of(yaml + "shuffle_buffer: 1");
  folder.write("part-1.csv", "a,y\n1,1\noops,2\n");
  check_refused([&] { drawn(*in_order.feed(0, 1, 4), 150); }, {"part-1.csv:3", "\"oops\""});
}

TEST_CASE("by_worker gives each worker whole files of its own", "[data]") {
  const TempFolder folder;
  std::string yaml = numbered_files(folder, 4, 5);
  const auto files_of = [](const Data& data) {
    std::set<std::int32_t> files;
    for (const std::int32_t label : drawn(*data.feed(1, 1, 4), 40)) files.insert(label / 5);
    return files;
  };
  CHECK(files_of(data_of(yaml + "split: by_worker", Labels::Kind::kClasses, 2)) == std::set{1, 3});
  check_refused([&] { data_of(yaml + "split: by_worker", Labels::Kind::kClasses, 5).check(); },
                {"4 for 5"});
  yaml.replace(yaml.find('*'), 1, "{worker}");
  CHECK(files_of(data_of(yaml, Labels::Kind::kClasses, 2)) == std::set{1});
  CHECK(data_of(yaml, Labels::Kind::kClasses, 2).train_samples() == 10);
}

TEST_CASE("a file that every worker reads beside its own counts for each", "[data]") {
  const TempFolder folder;
  folder.write("all.csv", "a,y\n1,0\n2,1\n");
  folder.write("own-0.csv", "a,y\n3,0\n");
  folder.write("own-1.csv", "a,y\n4,1\n5,0\n");
  Data data = data_of(fmt::format("{{train: [{}, '{}'], label: y}}", folder.path("all.csv"),
                                  folder.path("own-{worker}.csv")),
                      Labels::Kind::kClasses, 2);
  CHECK(data.train_samples() == 7);
  CHECK(data.part_lengths(data.cut(1)) == std::vector<std::uint64_t>{3, 4});
}

TEST_CASE("numbers are read by the mark that their file shows", "[data]") {
  CHECK(read_csv("a;y\n1.234;x\n2,5;x\n") == std::vector<float>{1234, 0, 2.5, 0});
  CHECK(read_csv("a;y\n1.250;x\n2.5;x\n") == std::vector<float>{1.25, 0, 2.5, 0});
  CHECK(read_csv("a,y\n\"1,234.5\",x\n+2e1,x\nTRUE,x\n") ==
        std::vector<float>{1234.5, 0, 20, 0, 1, 0});
  CHECK(read_csv("a;y\n\u22121\u00a0000,5;x\n") == std::vector<float>{-1000.5, 0});
  CHECK(read_csv("a;y\n1,250;x\n", "numeric: [a], label: y, decimal: comma") ==
        std::vector<float>{1.25, 0});
  check_refused([] { read_csv("a;y\n7;x\n1,250;x\n"); },
                {"t.csv:3", "may be 1250 or 1.25", "data.decimal"});
  check_refused([] { read_csv("a;y\n2,5;x\n2.5;x\n"); }, {"t.csv:3", "decimal mark is \",\""});
  for (const char* text : {"1,23,456", "0,123.5", "1 2", "inf", "1e999", "12%", "--1", "0x10"})
    CHECK(!parse_number(text, '.'));
}

TEST_CASE("a CSV file's faults are named with their line", "[data]") {
  check_refused([] { read_csv("a,y\n1,x\n\n2\n"); }, {"t.csv:4", "1 cell,", "2 columns"});
  check_refused([] { read_csv("a,y\n1,x\n1,5,x\n2,x\n3,x\n"); }, {"t.csv:3", "3 cells"});
  check_refused([] { read_csv("a,y\n1,\"x\n2,x\n"); }, {"t.csv:2", "never closed"});
  check_refused([] { read_csv("a,y\n1,\n"); }, {"t.csv:2", "label is empty"});
  check_refused([] { read_csv("a,y\n1,x\n2,NA\n"); }, {"t.csv:3", "label is \"NA\""});
  check_refused([] { read_csv("a,y\n1,\"x\n2,\"x\n"); }, {"t.csv:2", "left open"});
  check_refused([] { read_csv("a,y\n1,caf\xe9\n"); }, {"t.csv:2", "data.encoding"});
  check_refused([] { read_csv("b,y\n1,x\n"); }, {"t.csv:1", "no column is called \"a\""});
  check_refused([] { read_csv("1,x\n2,x\n"); }, {"data.columns"});
  check_refused([] { read_csv("a,a,y\n1,2,x\n"); }, {"two columns are called \"a\""});
  check_refused([] { read_csv("a,y\n"); }, {"has no samples"});
  check_refused([] { read_csv("a,y\n1,x.\n", "numeric: [a], label: y, class_names: [w, x]"); },
                {"t.csv:2", R"({"x.": "x"})"});
  check_refused([] { read_csv("a,y\n1|2|3,x\n", "numeric: [a], lists: {a: 2}, label: y"); },
                {"more than 2 values"});
}

TEST_CASE("columns, classes and means come from the file where the config has none", "[data]") {
  const TempFolder folder;
  const std::string path = folder.write("t.csv", ",size,kind,y\n0,1,a,10\n1,NA,7,9.0\n2,3,b,9\n");
  const Data data = data_of("label: y\ntrain: " + path);
  const std::vector<float> values = values_of(data);
  CHECK(std::vector(values.begin() + 4, values.begin() + 8) == std::vector<float>{0, 0, 7, 0});
  CHECK((values[0] == -1 && values[3] == 1 && values[8] == 1));
  // Model files depend on these two. The first is XXH64 of "a", as its reference gives it.
  CHECK(load_id(&values[1]) == 0xd24ec4f1a98c6e5b % kIdLimit);
  CHECK(mix_ids(1, 2) == 0xe68e6fc01df08360U);
  CHECK(read_csv("1,x\n2,w\n", "label: 2") == std::vector<float>{1, 1, 2, 0});
  CHECK(read_csv("a,y\n1,caf\xe9\n", "label: y, encoding: latin1, class_names: [tea, caf\u00e9]")
            .back() == 1);
}

TEST_CASE("examples are read packed or not, and any damage is refused", "[data]") {
  using namespace std::string_literals;
  const std::string two = "\0\0\0\x40"s;
  const std::string file =
      tfrecord_frame(field(1, entry("a", 2, field(1, two + two)) +
                                  entry("k", 3, field(1, "\x85\x01")) +
                                  entry("label", 1, field(1, "p")))) +
      tfrecord_frame(field(1, entry("label", 1, field(1, "q")) + entry("a", 2, "\x0d" + two)));
  const auto read = [](const std::string& bytes, const std::string& category = "k") {
    const TempFolder folder;
    const Data data = data_of(fmt::format(
        "{{train: {}, numeric: [a], lists: {{a: 2}}, categorical: [{}], normalize: none}}",
        folder.write("t.tfrecord", bytes), category));
    return values_of(data);
  };
  CHECK(read(file) == std::vector<float>{2, 2, 0, 133, 0, 2, 0, -1, 0, 1});
  for (std::size_t at = 0; at < file.size(); ++at) {
    std::string damaged = file;
    damaged[at] ^= 4;
    check_refused([&] { read(damaged); }, {"t.tfrecord: record "});
  }
  check_refused([&] { read(file.substr(0, file.size() - 1)); }, {"record 2", "cut short"});
  check_refused([&] { read(file, "kk"); }, {"feature \"kk\""});
  const std::string huge = "\0\0\0\0\0\1\0\0"s;
  check_refused([&] { read(tfrecord_frame(huge).substr(12)); }, {"claims 1099511627776 bytes"});
}

TEST_CASE("a crop is of the middle, or in training anywhere and perhaps flipped", "[data]") {
  Options options =
      Options::parse("{crop: [1, 2], pad: 1, flip: true, normalize: {mean: -1, std: 0.5}}");
  const Preparation preparation(options, {1, 4}, nullptr);
  const auto prepared = [&](Random* random) {
    std::vector<float> stored{0, 1, 2, 3};
    std::vector<float> out(2);
    preparation.apply(stored.data(), out.data(), random);
    return out;
  };
  CHECK(prepared(nullptr) == std::vector<float>{4, 6});
  Random random(1);
  std::set<std::vector<float>> seen;
  for (int turn = 0; turn < 400; ++turn) seen.insert(prepared(&random));
  CHECK(
      seen ==
      std::set<std::vector<float>>{
          {0, 0}, {0, 2}, {2, 0}, {2, 4}, {4, 2}, {4, 6}, {6, 4}, {6, 8}, {8, 6}, {8, 0}, {0, 8}});
}

}  // namespace easgd::test
