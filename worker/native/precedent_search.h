#pragma once

#include "data/precedent.h"
#include "easgd/job/job.h"

namespace easgd::worker {

/// The job's own run if that has a checkpoint, and else what `train.init_from` names. Nothing if
/// this task cannot read it, or it is no model of ours.
std::optional<Precedent> find_precedent(const Job& job);

}  // namespace easgd::worker
