#include "ps/rows/row_trainer.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cstring>

#include "easgd/base/random.h"
#include "kernels/cpu/flat.h"
#include "kernels/widths.h"

namespace easgd::ps {
namespace {

/// Of weights that are stepped at once, so that they stay in the first cache.
constexpr std::size_t kFloatsAtOnce = 2048;

std::uint64_t id_among(const void* ids, std::size_t index) {
  std::uint64_t id = 0;
  std::memcpy(&id, static_cast<const char*>(ids) + index * sizeof id, sizeof id);
  return id;
}

}  // namespace

RowTrainer::RowTrainer(const tables::Setup& setup, std::size_t table,
                       std::unique_ptr<Optimizer> optimizer)
    : table_(setup.tables[table]),
      section_(tables::rows_of(table)),
      seed_(XXH64(table_.name.data(), table_.name.size(), setup.seed)),
      weight_limit_(setup.weight_limit),
      optimizer_(std::move(optimizer)),
      damping_(setup.row_damping),
      rows_at_once_(std::clamp<std::size_t>(kFloatsAtOnce / table_.width, 1, 256)),
      shares_(rows_at_once_),
      found_(rows_at_once_),
      scratch_((2 + table_.slots.size()) * rows_at_once_ * table_.width),
      slots_(table_.slots.size()) {
  fetched_.resize(rows_at_once_);
}

void RowTrainer::first_row(std::uint64_t id, float* row) const {
  const auto limit = static_cast<float>(table_.init_stddev * std::numbers::sqrt3);
  Random random(seed_, id);
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < table_.width; ++i, bits >>= 32U) {
    if (i % 2 == 0) bits = random.next();
    row[i] = limit * 0x1p-31F * static_cast<float>(static_cast<std::int32_t>(bits));
  }
}

void RowTrainer::fetch(const Partition& partition, const void* ids, std::size_t size,
                       bool for_training, float* out) {
  const RecordStore& store = partition.store(section_);
  for (std::size_t begin = 0; begin < size; begin += rows_at_once_) {
    const auto found = std::span(found_).first(std::min(rows_at_once_, size - begin));
    store.find(static_cast<const char*>(ids) + begin * sizeof(std::uint64_t), found,
               sizeof(tables::Record) + table_.width * sizeof(float));
    kernels::with_width(table_.width, [&](auto width) {
      for (std::size_t i = 0; i < found.size(); ++i, out += width) {
        if (is_live(partition, store, found[i])) {
          kernels::copy_row(out, store.at(found[i]).values(), width);
        } else if (for_training && table_.min_count == 1) {
          first_row(id_among(ids, begin + i), out);
        } else {
          std::fill_n(out, table_.width, 0.0F);
        }
      }
    });
  }
}

RecordStore::Number RowTrainer::admit(Partition& partition, ChangeLog& log, std::uint64_t id,
                                      std::uint64_t uses) const {
  const std::uint32_t section = section_ - 1;
  RecordStore& candidates = partition.store(section);
  RecordStore::Number number = candidates.size() > 0 ? candidates.find(id) : RecordStore::kAbsent;
  if (partition.is_live(section, number)) uses += candidates.at(number).count;
  if (uses < table_.min_count) {
    if (number == RecordStore::kAbsent) number = candidates.find_or_add(id);
    candidates.at(number).count = uses & tables::kMaxCount;
    candidates.at(number).step = partition.step() & tables::kMaxStep;
    log.note(section, number, candidates.at(number));
    return RecordStore::kAbsent;
  }
  if (number != RecordStore::kAbsent) candidates.erase(number);
  number = partition.store(section_).find_or_add(id);
  float* values = partition.store(section_).at(number).values();
  first_row(id, values);
  for (const Slot& slot : table_.slots)
    std::fill_n(values += table_.width, table_.width, slot.initial_value);
  return number;
}

void RowTrainer::step(std::size_t rows, std::uint64_t number, const Push& push) {
  const float rate_factor = push.rate_factor;
  const std::size_t stride = rows_at_once_ * table_.width;
  const std::span weights(scratch_.data(), rows * table_.width);
  const std::span gradients(&scratch_[(1 + slots_.size()) * stride], weights.size());
  for (std::size_t slot = 0; slot < slots_.size(); ++slot)
    slots_[slot] = {&scratch_[(1 + slot) * stride], weights.size()};
  if (push.scale != 1)
    kernels::cpu::scale_floats(gradients.data(), gradients.data(), push.scale, gradients.size());
  if (table_.l2 != 0)
    kernels::cpu::mix(gradients.data(), 1, weights.data(), table_.l2, weights.size());
  const auto rate = static_cast<float>(optimizer_->learning_rate().value_or(0)) * rate_factor;
  if (push.fetched != nullptr && table_.can_be_revised && rate > 0 && !slots_.empty()) {
    const Revision revision{rate, table_.slots.front().initial_value};
    for (std::size_t row = 0, at = 0; row < rows; ++row, at += table_.width) {
      if (std::equal(fetched_[row], fetched_[row] + table_.width, &weights[at])) continue;
      revision.revise(table_.width, fetched_[row], &gradients[at], &weights[at], &slots_[0][at],
                      slots_.size() > 1 ? &slots_[1][at] : nullptr);
    }
  }
  if (table_.decay != 0) {
    kernels::cpu::scale_floats(weights.data(), weights.data(),
                               static_cast<float>(1 - table_.decay * rate_factor), weights.size());
  }
  optimizer_->step({weights, gradients, slots_, static_cast<std::int64_t>(number), rate_factor});
}

template <class Width>
std::size_t RowTrainer::gather(Partition& partition, ChangeLog& log, const Push& push,
                               Width width) {
  RecordStore& store = partition.store(section_);
  const std::size_t stride = rows_at_once_ * width;
  const auto found = std::span(found_).first(push.size);
  store.find(push.ids, found, store.record_bytes());
  std::size_t rows = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    RecordStore::Number number = found[i];
    if (!is_live(partition, store, number)) {
      number = admit(partition, log, id_among(push.ids, i),
                     std::max(std::bit_cast<std::uint32_t>(push.counts[i]), 1U));
    }
    if (number == RecordStore::kAbsent) continue;
    tables::Record& record = store.at(number);
    shares_[rows] = damping_.share_of_push(record, partition.step(), push.window);
    log.note(section_, number, record);
    float* to = &scratch_[rows * width];
    for (std::size_t array = 0; array <= slots_.size(); ++array, to += stride)
      kernels::copy_row(to, record.values() + array * width, width);
    kernels::copy_row(to, push.gradients + i * width, width);
    if (push.fetched != nullptr) fetched_[rows] = push.fetched + i * width;
    found[rows++] = number;
  }
  return rows;
}

bool RowTrainer::push(Partition& partition, ChangeLog& log, const Push& push) {
  const RecordStore& store = partition.store(section_);
  const std::size_t stride = rows_at_once_ * table_.width;
  bool is_whole = true;
  for (std::size_t begin = 0; begin < push.size; begin += rows_at_once_) {
    const Push part{static_cast<const char*>(push.ids) + begin * sizeof(std::uint64_t),
                    push.counts + begin,
                    push.gradients + begin * table_.width,
                    push.fetched != nullptr ? push.fetched + begin * table_.width : nullptr,
                    std::min(rows_at_once_, push.size - begin),
                    push.scale,
                    push.rate_factor,
                    table_.can_be_revised ? 0 : push.window};
    kernels::with_width(table_.width, [&](auto width) {
      const std::size_t rows = gather(partition, log, part, width);
      if (rows == 0) return;
      step(rows, std::max<std::uint64_t>(partition.step(), 1), part);
      for (std::size_t array = 0; array <= slots_.size(); ++array) {
        if (kernels::cpu::all_within(&scratch_[array * stride], rows * width,
                                     array == 0 ? weight_limit_ : FLT_MAX))
          continue;
        is_whole = false;
        return;
      }
      for (std::size_t row = 0; row < rows; ++row) {
        float* values = store.at(found_[row]).values();
        const float share = shares_[row];
        for (std::size_t array = 0; array <= slots_.size(); ++array, values += width) {
          const float* stepped = &scratch_[array * stride + row * width];
          if (share == 1) kernels::copy_row(values, stepped, width);
          for (std::size_t i = 0; share != 1 && i < width; ++i)
            values[i] += share * (stepped[i] - values[i]);
        }
      }
    });
  }
  return is_whole;
}

}  // namespace easgd::ps
