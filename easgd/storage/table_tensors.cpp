#include "easgd/storage/table_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cstring>
#include <deque>

#include "easgd/base/text.h"
#include "kernels/cpu/flat.h"

namespace easgd {
namespace {

constexpr NumberType kInt64{NumberType::Kind::kSigned, 8};

void copy_from(const Array& array, std::size_t begin, std::size_t size, void* out) {
  const std::string_view part = array.bytes.substr(begin, size);
  if (array.file != nullptr) return array.file->copy(part, out);
  std::memcpy(out, part.data(), part.size());
}

}  // namespace

void save_model(const std::string& path, Tensors tensors, Metadata metadata,
                std::span<const tables::ServerTable> specs, const tables::TableScan& scan) {
  if (specs.empty()) return save_tensors(path, tensors, std::move(metadata));
  // The header needs the counts and the checksums, so the rows wait in files that are never kept.
  FileWriter ids(path + ".ids");
  FileWriter weights(path + ".rows");
  std::vector<std::int64_t> counts;
  std::string some_ids;
  std::string some_rows;
  for (const tables::ServerTable& table : specs) {
    std::int64_t& count = counts.emplace_back();
    scan(counts.size() - 1, [&](tables::Records records) {
      some_ids.clear();
      some_rows.clear();
      for (std::size_t i = 0; i < records.size(); ++i, ++count) {
        some_ids.append(reinterpret_cast<const char*>(&records[i]), sizeof(std::uint64_t));
        some_rows.append(reinterpret_cast<const char*>(records[i].values()),
                         table.width * sizeof(float));
      }
      ids.append(some_ids);
      weights.append(some_rows);
    });
  }
  const std::array<MappedFile, 2> files{MappedFile(ids.draft()), MappedFile(weights.draft())};
  std::array<std::size_t, 2> taken{};
  const auto add = [&](const std::string& name, std::size_t file, Array array) {
    array.file = &files.at(file);
    array.bytes = array.file->bytes().substr(taken.at(file), array.byte_count().value_or(0));
    taken.at(file) += array.bytes.size();
    tensors.emplace_back(name, array);
  };
  std::vector<std::string> names;
  for (const tables::ServerTable& table : specs) {
    const std::int64_t count = counts[names.size()];
    add(table.name + ".ids", 0, {{count}, kInt64});
    add(table.name + ".weight", 1, {{count, table.width}, kFloat32});
    names.push_back(table.name);
  }
  note_server_tables(names, metadata);
  save_tensors(path, tensors, std::move(metadata));
}

std::optional<TableTensors> TableTensors::find(ArrayFile& file, const std::string& path,
                                               const tables::ServerTable& table) {
  const std::vector<std::string> names = file.names();
  const std::array<std::string, 2> own{table.name + ".ids", table.name + ".weight"};
  if (std::ranges::count(names, own[0]) == 0 || std::ranges::count(names, own[1]) == 0)
    return std::nullopt;
  TableTensors found{file.read(own[0]), file.read(own[1])};
  const NumberType type = found.ids.type;
  if (found.ids.shape.size() != 1 || type.width != 8 || type.kind == NumberType::Kind::kFloat ||
      type.big_endian || found.weight.type != kFloat32 || found.weight.fortran_order ||
      found.weight.shape != Shape{found.ids.shape.front(), table.width}) {
    throw TensorMismatch(
        fmt::format("in {}, {} must be a list of int64, and {} a row of {} float32 for each; they "
                    "are {} and {}",
                    path, own[0], own[1], table.width, format_shape(found.ids.shape),
                    format_shape(found.weight.shape)));
  }
  return found;
}

void TableTensors::read_ids(std::size_t first, std::span<std::uint64_t> out) const {
  copy_from(ids, first * sizeof(std::uint64_t), out.size_bytes(), out.data());
}

void TableTensors::read_rows(std::size_t first, std::size_t count, float* out) const {
  const std::size_t row_bytes = weight.shape.back() * sizeof(float);
  copy_from(weight, first * row_bytes, count * row_bytes, out);
}

ModelRows::ModelRows(const std::string& path, std::span<const tables::ServerTable> specs)
    : file_(open_safetensors(path)) {
  constexpr std::size_t kLeastPage = 128;
  constexpr std::size_t kMostPages = 1 << 20;
  std::vector<std::uint64_t> page;
  for (const tables::ServerTable& spec : specs) {
    const auto tensors = TableTensors::find(*file_, path, spec);
    if (!tensors) {
      throw InputError(fmt::format(
          "{} lacks the rows of {}; if it is part of a checkpoint, `easgd export` makes a model",
          path, spec.name));
    }
    Table& table = tables_.emplace_back(
        Table{*tensors, std::max(kLeastPage, tensors->rows() / kMostPages + 1)});
    std::optional<std::uint64_t> last;
    for (std::size_t first = 0; first < tensors->rows(); first += table.page) {
      page.resize(std::min(table.page, tensors->rows() - first));
      tensors->read_ids(first, page);
      table.first_keys.push_back(tables::key_of(page.front()));
      for (const std::uint64_t id : page) {
        if (std::exchange(last, tables::key_of(id)) < tables::key_of(id)) continue;
        throw InputError(fmt::format(
            "in {}, {}.ids is not in easgd's order; to use rows from elsewhere, start a run from "
            "them with train.init_from",
            path, spec.name));
      }
    }
  }
}

void ModelRows::read(const std::shared_ptr<tables::RowBlock>& block) {
  std::vector<std::uint64_t> page;
  for (std::size_t index = 0; index < tables_.size(); ++index) {
    const Table& table = tables_[index];
    tables::DistinctRows& wanted = block->tables[index];
    std::ranges::fill(wanted.rows, 0.0F);
    for (std::size_t i = 0; i < wanted.ids.size(); ++i) {
      const auto after = std::ranges::upper_bound(table.first_keys, tables::key_of(wanted.ids[i]));
      if (after == table.first_keys.begin()) continue;
      const std::size_t first = (after - table.first_keys.begin() - 1) * table.page;
      page.resize(std::min(table.page, table.tensors.rows() - first));
      table.tensors.read_ids(first, page);
      if (const auto found = std::ranges::find(page, wanted.ids[i]); found != page.end())
        table.tensors.read_rows(first + (found - page.begin()), 1, &wanted.rows[i * wanted.width]);
    }
    if (!kernels::cpu::all_within(wanted.rows.data(), wanted.rows.size(), FLT_MAX))
      throw InputError("a server table in the model file has values that are not finite");
  }
}

}  // namespace easgd
