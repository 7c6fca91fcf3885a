#pragma once

// A trainer's optimizer state, format 1: a tensor `VARIABLE/SLOT` for each, and the step count.
// Training can go on without it, so a failure here is only a warning.

#include <string>

#include "easgd/variables/layout.h"
#include "worker/training/replica.h"

namespace easgd::worker {

void save_optimizer(const std::string& path, const Layout& layout, Replica& replica);
/// Does nothing if there is no such file.
void restore_optimizer(const std::string& path, const Layout& layout, Replica& replica);

}  // namespace easgd::worker
