#include "task/embedded_rows.h"

#include "easgd/storage/run_directory.h"

namespace easgd::task {

worker::ServerRows* EmbeddedRows::connect(std::uint32_t rank) {
  auto client = training_.connect_rows(rank);
  return client ? &rows_.emplace(std::move(client)) : nullptr;
}

void EmbeddedRows::follow(std::uint64_t generation) {
  if (rows_ && generation != 0) rows_->client().join(generation);
}

void EmbeddedRows::end() {
  gradients_.reset();
  rows_.reset();
}

EmbeddedRows::Fetch EmbeddedRows::fetch(std::size_t table, std::span<const std::uint64_t> uses,
                                        std::span<std::uint32_t> positions, bool for_training) {
  Fetch made{
      rows_ ? rows_->fresh_block() : std::make_shared<tables::RowBlock>(training_.server_tables()),
      table, 0, for_training};
  std::ranges::fill(positions, 0U);
  made.block->tables.at(table).add(uses, positions);
  if (rows_) begin(made);
  return made;
}

void EmbeddedRows::begin(Fetch& fetch) {
  fetch.generation = rows_->client().links().generation();
  fetch.block->awaited = 0;
  fetch.for_training ? rows_->client().trade({}, fetch.block)
                     : rows_->client().begin_reading(fetch.block);
}

bool EmbeddedRows::await(Fetch& fetch) {
  if (rows_) {
    if (fetch.generation != rows_->client().links().generation()) begin(fetch);
    return rows_->await(*fetch.block);
  }
  if (!model_) {
    const std::string path =
        RunDirectory(training_.job().settings.run_dir.value_or(".")).model_file();
    if (!training_.job().settings.run_dir || !file_exists(path))
      throw Error(
          "the job has ended, and this host has no model.safetensors to read its server tables "
          "from");
    model_.emplace(path, training_.server_tables());
  }
  model_->read(fetch.block);
  return true;
}

void EmbeddedRows::add_gradients(std::size_t table, std::span<const std::uint64_t> ids,
                                 const std::int64_t* counts, const float* rows,
                                 const float* gradients) {
  if (!rows_) return;
  if (!gradients_) gradients_ = rows_->fresh_block();
  tables::DistinctRows& own = gradients_->tables.at(table);
  std::vector<std::uint32_t> positions(ids.size());
  own.add(ids, positions);
  own.add_gradients(positions, gradients);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    own.counts[positions[i]] += static_cast<std::uint32_t>(counts[i] - 1);
    std::copy_n(rows + i * own.width, own.width, &own.rows[positions[i] * own.width]);
  }
}

void EmbeddedRows::end_step(float rate_factor) {
  if (!rows_) return;
  if (!gradients_) gradients_ = rows_->fresh_block();
  rows_->hold(gradients_, rate_factor);
  if (++steps_ % training_.job().settings.elastic.table_period.value_or(1) != 0) return;
  rows_->trade(nullptr);
  gradients_.reset();
}

}  // namespace easgd::task
