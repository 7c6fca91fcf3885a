#pragma once

#include <string>

#include "cli/children.h"
#include "cli/console.h"
#include "easgd/cluster.h"
#include "easgd/error.h"
#include "easgd/protocol/messages.h"

namespace easgd::cli {

struct Verdict {
  ExitCode code = ExitCode::kFinished;
  std::string failure;  ///< Which child failed first and how, if one did.
  protocol::Work done;  ///< As last seen.
};

/// Shows a local job's progress and its children's warnings until all have ended. A stop signal or
/// a child's failure asks the others to save and exit, and kills those that do not.
Verdict supervise(Children& children, const Address& first_server, Console& console);

}  // namespace easgd::cli
