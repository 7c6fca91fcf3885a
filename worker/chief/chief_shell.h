#pragma once

#include <stop_token>

#include "worker/chief/chief.h"
#include "worker/chief/directory_store.h"

namespace easgd::worker {

/// Gives a `Chief` sockets, a clock and a run directory.
class ChiefShell {
 public:
  /// The training must outlive it. With no claim nothing is kept. One that `stands_in` for the
  /// job's own chief goes by the run's settings, and scores only if it can. Throws InputError.
  ChiefShell(Training& training, std::unique_ptr<FolderClaim> claim, bool stands_in);

  /// May run on another thread than the constructor. It gives nothing if it is deposed, or is
  /// abandoned, when it leaves the job open and saves nothing. Once `task_failure` gives a reason,
  /// it saves the center and leaves. Throws Error.
  std::optional<ExitCode> run(const std::stop_token& abandon,
                              const std::function<std::string()>& task_failure);
  /// As last pulled.
  std::span<const float> center() const { return store_->center(); }
  bool stands_in() const { return stands_in_; }

 private:
  void leave();

  const Job& job_;
  bool stands_in_;
  std::unique_ptr<FolderClaim> claim_;
  std::optional<Recorder> recorder_;
  std::optional<DirectoryStore> store_;
  std::optional<Chief> chief_;
  std::unique_ptr<ElasticClient> client_;  ///< After those whose memory it borrows.
};

}  // namespace easgd::worker
