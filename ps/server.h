#pragma once

#include <stop_token>

#include "easgd/base/file.h"
#include "easgd/job/job.h"
#include "easgd/transport/listener.h"
#include "ps/rows/row_service.h"
#include "ps/shard.h"

namespace easgd::ps {

struct ServerOptions {
  ShardOptions shard;
  ListenerOptions listener;
  std::function<bool()> has_finished;  ///< By the run directory. It may be empty.
  RowServiceOptions rows;
};

/// For the shard that this task holds. Server tables take their optimizers from `optimizers`,
/// which must outlive it, or else from the built-in ones and the config's plug-ins.
ServerOptions server_options(const Job& job, const OptimizerRegistry* optimizers = nullptr);

/// This task's listening socket, which may be one that a launcher has opened. It refuses to listen
/// beyond loopback unprotected. Throws InputError.
Descriptor listen_as(const Job& job, const Secret& secret, Descriptor inherited = Descriptor());

/// Serves one shard until its job ends, the process is told to stop, or it is abandoned. Once
/// `unneeded` is set, it no longer waits for a job that has not reached it.
Shard::End serve(const ServerOptions& options, Descriptor socket, const Secret& secret,
                 const std::stop_token& abandon = {}, const std::stop_token& unneeded = {});

/// The whole of a `ps` task. Throws Error.
ExitCode run_server(const Job& job, Descriptor inherited = Descriptor(),
                    const Door::Options& door = {});

}  // namespace easgd::ps
