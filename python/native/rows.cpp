#include "python/native/rows.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "python/native/session.h"

namespace easgd::python {
namespace {

using Fetch = task::EmbeddedRows::Fetch;
template <class T, int Sides = 1>
using HostArray =
    nanobind::ndarray<T, nanobind::ndim<Sides>, nanobind::c_contig, nanobind::device::cpu>;

std::span<const std::uint64_t> ids_in(const HostArray<const std::int64_t>& ids) {
  return {reinterpret_cast<const std::uint64_t*>(ids.data()), ids.size()};
}

std::span<std::uint32_t> positions_for(const HostArray<const std::int64_t>& uses,
                                       const HostArray<std::int32_t>& positions) {
  if (positions.size() != uses.size()) throw InputError("give a position for each use");
  return {reinterpret_cast<std::uint32_t*>(positions.data()), positions.size()};
}

void copy_out(const tables::DistinctRows& table, const HostArray<std::int64_t>& ids,
              const HostArray<float, 2>& rows) {
  if (ids.size() != table.ids.size() || rows.size() != table.rows.size())
    throw InputError("give room for each distinct id and its row");
  std::ranges::copy(table.ids, ids.data());
  std::ranges::copy(table.rows, rows.data());
}

/// One table of a model file.
struct StoredTable {
  StoredTable(const std::string& path, const std::string& name, std::uint32_t width)
      : specs{{name, width}}, rows(path, specs) {}

  std::vector<tables::ServerTable> specs;
  ModelRows rows;
};

}  // namespace

void bind_rows(nanobind::module_& module) {
  nanobind::class_<Fetch>(module, "Fetch")
      .def("__len__", [](const Fetch& self) { return self.block->tables[self.table].ids.size(); })
      .def("copy_into", [](const Fetch& self, const HostArray<std::int64_t>& ids,
                           const HostArray<float, 2>& rows) {
        copy_out(self.block->tables[self.table], ids, rows);
      });
  nanobind::class_<StoredTable>(module, "StoredTable")
      .def(nanobind::init<const std::string&, const std::string&, std::uint32_t>())
      .def("read", [](StoredTable& self, const HostArray<const std::int64_t>& uses,
                      const HostArray<std::int32_t>& positions) {
        const Fetch made{std::make_shared<tables::RowBlock>(self.specs)};
        std::ranges::fill(positions_for(uses, positions), 0U);
        made.block->tables.front().add(ids_in(uses), positions_for(uses, positions));
        self.rows.read(made.block);
        return made;
      });
  module.def("check_server_table",
             [](const std::string& json) { task::read_server_table("EmbeddingBag", json); });
  module.def("fetch_rows",
             [](Session& session, std::size_t table, const HostArray<const std::int64_t>& uses,
                const HostArray<std::int32_t>& positions, bool for_training) {
               return session.embedded().rows().fetch(table, ids_in(uses),
                                                      positions_for(uses, positions), for_training);
             });
  module.def("await_rows", &Session::await_rows);
  module.def(
      "add_row_gradients",
      [](Session& session, std::size_t table, const HostArray<const std::int64_t>& ids,
         const HostArray<const std::int64_t>& counts, const HostArray<const float, 2>& rows,
         const HostArray<const float, 2>& gradients) {
        if (counts.size() != ids.size() || rows.size() != gradients.size() ||
            gradients.size() != ids.size() * session.training().server_tables().at(table).width)
          throw InputError("give a count, a row and its gradient for each id");
        session.embedded().rows().add_gradients(table, ids_in(ids), counts.data(), rows.data(),
                                                gradients.data());
      });
  module.def("push_rows", [](Session& session, float rate_factor) {
    session.embedded().rows().end_step(rate_factor);
  });
}

}  // namespace easgd::python
