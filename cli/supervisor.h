#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/children.h"
#include "cli/console.h"
#include "easgd/error.h"
#include "easgd/transport/connections.h"

namespace easgd::cli {

struct Verdict {
  ExitCode code = ExitCode::kFinished;
  std::string failure;  ///< Which child failed first and how, if one did.
  protocol::Work done;  ///< As last seen.
};

/// Starts a local job, and shows its progress and its children's warnings until all have ended.
/// A child whose end a restart may mend gets up to `max_restarts`. A stop signal or any other
/// failure asks the rest to save and exit, and kills those that do not.
Verdict supervise(const std::vector<Launch>& launches, const Servers& first_server,
                  int max_restarts, Console& console);

/// Runs each process to its end, and starts it again if it is killed or crashes. `tend` is called
/// all along, and says whether the first has launched a group. Gives the first code that is not 0.
/// Throws Error.
ExitCode keep_running(const std::vector<Launch>& launches, int max_restarts,
                      const std::function<bool()>& tend = {});

}  // namespace easgd::cli
