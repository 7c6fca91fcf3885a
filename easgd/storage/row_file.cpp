#include "easgd/storage/row_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "easgd/storage/checksum.h"

namespace easgd {
namespace {

constexpr std::string_view kRowMagic = "EASGDROW";
constexpr std::uint64_t kRowFormat = 1;
constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::size_t kBlockBytes = std::size_t{256} << 10U;

std::string_view bytes_of_word(const std::uint64_t& word) {
  return {reinterpret_cast<const char*>(&word), kWord};
}

}  // namespace

RowFileWriter::RowFileWriter(const std::string& path, std::vector<tables::ServerTable> specs)
    : file_(path),
      specs_(std::move(specs)),
      counts_(2 * specs_.size()),
      checksum_(std::make_unique<Checksum>()) {
  append(kRowMagic);
  append(bytes_of_word(kRowFormat));
}

RowFileWriter::~RowFileWriter() = default;

void RowFileWriter::append(std::string_view bytes) {
  checksum_->add(bytes);
  file_.append(bytes);
}

void RowFileWriter::add(std::uint32_t section, tables::Records records) {
  counts_[section] += records.size();
  append(records.bytes);
}

void RowFileWriter::commit(std::uint64_t step) {
  nlohmann::json index{{"step", step}, {"tables", nlohmann::json::array()}};
  for (std::size_t table = 0; table < specs_.size(); ++table) {
    std::vector<std::string> slots;
    for (const Slot& slot : specs_[table].slots) slots.push_back(slot.name);
    index["tables"].push_back({{"name", specs_[table].name},
                               {"width", specs_[table].width},
                               {"slots", slots},
                               {"expire_after_steps", specs_[table].expire_after_steps},
                               {"candidates", counts_[tables::candidates_of(table)]},
                               {"rows", counts_[tables::rows_of(table)]}});
  }
  const std::string text = index.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  append(text);
  append(bytes_of_word(text.size()));
  file_.append(bytes_of_word(checksum_->value()));
  file_.commit();
}

RowFile::RowFile(const std::string& path) : path_(path), file_(path) {
  const auto check = [&](bool is_sound) {
    if (!is_sound) throw InputError(path + " is damaged: it is not a whole file of rows");
  };
  const auto word_at = [&](std::size_t offset) {
    std::uint64_t word = 0;
    file_.copy(file_.bytes().substr(offset, kWord), &word);
    return word;
  };
  std::string_view rest = file_.bytes();
  check(rest.size() >= 4 * kWord && rest.starts_with(kRowMagic));
  refuse_later_format(path, static_cast<std::int64_t>(word_at(kWord)), kRowFormat);
  const std::uint64_t length = word_at(rest.size() - 2 * kWord);
  rest = rest.substr(2 * kWord, rest.size() - 4 * kWord);
  check(length <= rest.size());
  try {
    const auto index = nlohmann::json::parse(rest.substr(rest.size() - length));
    rest.remove_suffix(length);
    index.at("step").get_to(step_);
    for (const nlohmann::json& entry : index.at("tables")) {
      tables::ServerTable& table = specs_.emplace_back(
          tables::ServerTable{.name = entry.at("name"),
                              .width = entry.at("width"),
                              .expire_after_steps = entry.at("expire_after_steps")});
      for (const nlohmann::json& slot : entry.at("slots")) table.slots.push_back({slot});
      check(table.width <= tables::kMaxWidth && table.slots.size() <= tables::kMaxSlots);
      for (const auto& [key, bytes] :
           {std::pair{"candidates", sizeof(tables::Record)}, {"rows", table.record_bytes()}}) {
        const auto count = entry.at(key).get<std::uint64_t>();
        check(count <= rest.size() / bytes);
        sections_.push_back({rest.substr(0, count * bytes), bytes});
        rest.remove_prefix(count * bytes);
      }
    }
  } catch (const nlohmann::json::exception&) {
    check(false);
  }
  check(rest.empty());
}

void RowFile::verify() const {
  const std::size_t covered = file_.bytes().size() - kWord;
  Checksum sum;
  file_.each_block(file_.bytes().substr(0, covered),
                   [&](std::string_view bytes) { sum.add(bytes); });
  if (file_.bytes().substr(covered) != bytes_of_word(sum.value()))
    throw InputError(path_ + " is damaged: its checksum does not match");
}

tables::Records RowFile::read(std::uint32_t section, std::size_t first, std::string& buffer,
                              std::size_t most) const {
  const auto [all, record_bytes] = sections_[section];
  const std::string_view part = all.substr(
      first * record_bytes, std::min(kBlockBytes / record_bytes + 1, most) * record_bytes);
  buffer.resize(part.size());
  file_.copy(part, buffer.data());
  return {buffer, record_bytes};
}

void scan_chain(const std::deque<RowFile>& chain, std::size_t table,
                const tables::RecordVisitor& visit) {
  struct Cursor {
    const RowFile* file;
    std::string buffer;
    tables::Records block;
    std::size_t first = 0;  ///< Of the block, in its section.
    std::size_t next = 0;
    std::uint64_t key = 0;
  };
  const auto find_next = [&](Cursor& cursor) {
    if (cursor.next == cursor.block.size()) {
      cursor.first += std::exchange(cursor.next, 0);
      cursor.block = cursor.file->read(tables::rows_of(table), cursor.first, cursor.buffer);
    }
    if (cursor.block.size() > 0) cursor.key = tables::key_of(cursor.block[cursor.next].id);
  };
  const tables::ServerTable& spec = chain.back().tables().at(table);
  std::deque<Cursor> cursors;
  for (const RowFile& file : chain) find_next(cursors.emplace_back(Cursor{&file}));
  std::string merged;
  while (true) {
    const Cursor* least = nullptr;
    for (const Cursor& each : cursors) {
      if (each.block.size() > 0 && (least == nullptr || each.key <= least->key)) least = &each;
    }
    if (least == nullptr || merged.size() >= kBlockBytes) {
      visit({merged, spec.record_bytes()});
      merged.clear();
    }
    if (least == nullptr) return;
    const tables::Record& newest = least->block[least->next];
    if (!spec.has_expired(newest, chain.back().step()))
      merged.append(reinterpret_cast<const char*>(&newest), spec.record_bytes());
    for (const std::uint64_t key = least->key; Cursor & each : cursors) {
      if (each.block.size() == 0 || each.key != key) continue;
      ++each.next;
      find_next(each);
    }
  }
}

}  // namespace easgd
