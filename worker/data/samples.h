#pragma once

#include "easgd/data.h"

namespace easgd::worker {

void read_sample(const Dataset& data, std::size_t index, float* out);
/// Starts a sample on its way into the cache. A shuffled order defeats the processor's own guess.
void prefetch_sample(const Dataset& data, std::size_t index);
/// Throws InputError for the first label that is not below `classes`.
void check_labels(const Dataset& data, int classes);

}  // namespace easgd::worker
