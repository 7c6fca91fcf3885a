// Format 1 of `.claims/`: `identity` holds a number in hexadecimal. `TERM/holder.json` says who
// took that term, and `TERM/ID/` is that holder's own for as long as it holds it.

#include "easgd/storage/folder_claim.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <condition_variable>
#include <mutex>
#include <set>

#include "easgd/base/appended_file.h"
#include "easgd/base/folders.h"
#include "easgd/base/object_store.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"
#include "easgd/error.h"
#include "easgd/storage/store_terms.h"

namespace easgd {
namespace {

using namespace std::chrono_literals;

constexpr int kClaimFormat = 1;
constexpr Duration kPulseInterval = 250ms;
constexpr Duration kStorePulseInterval = 1s;

struct TermRecord : FolderClaim::Holder {
  std::string host;
  std::string own;
};

std::string claims_in(const std::string& folder) { return folder + "/.claims"; }

std::set<std::uint64_t> terms_in(const std::string& folder) {
  std::set<std::uint64_t> terms;
  for (const std::string& name : names_in(claims_in(folder))) {
    if (const auto term = parse_integer(name); term > 0) terms.insert(*term);
  }
  return terms;
}

std::string text_or_nothing(const std::string& path) {
  try {
    return read_file(path, std::size_t{1} << 20U);
  } catch (const InputError&) {
    return {};
  }
}

/// Nothing if it is yet to be written, or never will be.
std::optional<TermRecord> record_of(const std::string& folder, std::uint64_t term) {
  TermRecord record{{.term = term}};
  const std::string path = fmt::format("{}/{}", claims_in(folder), record.term);
  try {
    const auto json = nlohmann::json::parse(text_or_nothing(path + "/holder.json"));
    refuse_later_format(path + "/holder.json", json.at("format").get<std::int64_t>(), kClaimFormat);
    json.at("servers").get_to(record.servers);
    json.at("stands_in").get_to(record.stands_in);
    json.at("is_brief").get_to(record.is_brief);
    json.at("host").get_to(record.host);
    record.own = path + "/" + json.at("id").get<std::string>();
    record.is_released = !file_exists(is_url(folder) ? record.own + "/pulse" : record.own);
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  return record;
}

/// A term with no record counts as brief, and so keeps the servers of the one before.
std::optional<TermRecord> last_record(const std::string& folder) {
  const std::set<std::uint64_t> terms = terms_in(folder);
  if (terms.empty()) return std::nullopt;
  TermRecord unwritten{{.is_brief = true, .term = *terms.rbegin()}};
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
    std::optional<TermRecord> record = record_of(folder, *term);
    if (!record) continue;
    if (*term == unwritten.term) return record;
    unwritten.servers = record->servers;
    break;
  }
  return unwritten;
}

/// The first release's jobs and sweeps hold a lock, and no claim.
bool has_first_release_holder(const std::string& folder) {
  const Descriptor file(::open((folder + "/.lock").c_str(), O_RDONLY | O_CLOEXEC));
  return file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

/// A process cannot see its own locks, and would drop one by opening and closing its file.
class OwnClaims {
 public:
  void note(const std::string& own, bool is_held) {
    const std::lock_guard lock(mutex_);
    const std::string id = own.substr(own.rfind('/') + 1);
    is_held ? static_cast<void>(ids_.insert(id)) : static_cast<void>(ids_.erase(id));
  }

  /// The kernel drops such a lock when its holder dies, and no forked child inherits it.
  bool may_be_locked(const std::string& own) {
    const std::lock_guard lock(mutex_);
    if (own.empty() || ids_.contains(own.substr(own.rfind('/') + 1))) return true;
    const Descriptor file(::open((own + "/lock").c_str(), O_RDWR | O_CLOEXEC));
    struct flock wanted {
      .l_type = F_WRLCK
    };
    return !file || ::fcntl(file.get(), F_GETLK, &wanted) != 0 || wanted.l_type != F_UNLCK;
  }

 private:
  std::mutex mutex_;
  std::set<std::string> ids_;
};

OwnClaims& own_claims() {
  static auto* const claims = new OwnClaims;  // A chief's thread may outlive `main`.
  return *claims;
}

void beat_in_store(const std::string& own, std::uint64_t count, std::atomic<bool>& held) {
  const store::Impatient impatient;
  try {
    // A pulse would bring back the folder that a successor has removed.
    if (held && !holds_last_term(own)) held = false;
    if (held) write_file(own + "/pulse", {std::to_string(count)});
  } catch (const Error&) {  // Nobody else can take it meanwhile either.
  }
}

/// Shows other hosts that the holder lives.
void beat(const std::stop_token& stop, const std::string& own, std::atomic<bool>* held) {
  block_stop_signals();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  for (std::uint64_t count = 1; !stop.stop_requested(); ++count) {
    if (is_url(own)) {
      beat_in_store(own, count, *held);
    } else if (const Descriptor file(::open((own + "/pulse").c_str(), O_WRONLY | O_CLOEXEC));
               file) {
      // It is opened anew, since other hosts see a file's changes once it is closed.
      [[maybe_unused]] const auto written = ::write(file.get(), &count, sizeof count);
    }
    never.wait_for(lock, stop, is_url(own) ? kStorePulseInterval : kPulseInterval,
                   [] { return false; });
  }
}

}  // namespace

std::optional<FolderClaim::Holder> FolderClaim::holder_of(const std::string& folder) {
  return last_record(folder);
}

std::uint64_t FolderClaim::identity_of(const std::string& folder) {
  return std::strtoull(text_or_nothing(claims_in(folder) + "/identity").c_str(), nullptr, 16);
}

std::unique_ptr<FolderClaim> FolderClaim::take(const std::string& folder, const Holder& self,
                                               const char* user, Duration lease) {
  // On another host a lock may only seem free, so the pulse has to stop too.
  constexpr Duration kSilenceOfTheUnlocked = 2s;
  const auto in_use = [&] {
    return InputError(fmt::format(
        "another {} is running in {}; wait for it, or name another folder with --run-dir", user,
        folder));
  };
  if (has_first_release_holder(folder)) throw in_use();
  std::uint64_t term = 0;
  std::string first_pulse;
  const bool is_in_store = is_url(folder);
  if (is_in_store) lease = std::max(lease, 3 * kStorePulseInterval);
  // Those that have both lost a bid must not meet again.
  const Duration pause = is_in_store ? 100ms + 1ms * static_cast<int>(fresh_id() % 200) : 20ms;
  for (Instant since;; std::this_thread::sleep_for(pause)) {
    const std::optional<TermRecord> last = last_record(folder);
    bool is_free = !last || last->is_released;
    if (!is_free) {
      const std::string pulse = text_or_nothing(last->own + "/pulse");
      if (std::exchange(term, last->term) != last->term || first_pulse.empty()) {
        if (since == Instant() || !pulse.empty()) since = Clock::now();
        first_pulse = pulse;
      }
      const bool is_locked = own_claims().may_be_locked(last->own);
      const bool is_here = !is_in_store && last->host == host_identity();
      const bool is_ours = !self.servers.empty() && last->servers == self.servers;
      const Duration silence = is_locked ? lease
                               : is_here ? 0s
                                         : std::min(lease, kSilenceOfTheUnlocked);
      is_free = (is_ours && last->stands_in) ||
                ((pulse == first_pulse || last->is_brief) && Clock::now() - since >= silence);
      if (!is_free && !last->is_brief &&
          ((pulse != first_pulse && !pulse.empty()) || (is_locked && is_here && !is_ours)))
        throw in_use();
    }
    if (!is_free) continue;
    if (auto claim = take_after(folder, self, last ? last->term : 0)) return claim;
  }
}

std::unique_ptr<FolderClaim> FolderClaim::take_after(const std::string& folder, const Holder& self,
                                                     std::uint64_t term) {
  std::unique_ptr<FolderClaim> made(new FolderClaim(self, identity_of(folder)));
  return made->claim(folder, term + 1) ? std::move(made) : nullptr;
}

FolderClaim::FolderClaim(Holder self, std::uint64_t identity)
    : self_(std::move(self)),
      identity_(identity != 0 ? identity : fresh_id()),
      process_(::getpid()) {}

FolderClaim::~FolderClaim() {
  if (::getpid() == process_) release();
}

bool FolderClaim::claim(const std::string& folder, std::uint64_t term) {
  const auto refuse = [&](const std::string& cause) {
    return InputError(
        fmt::format("cannot write in {}: {}; name another folder with --run-dir", folder, cause));
  };
  const std::optional<TermRecord> last = last_record(folder);
  const std::string path = fmt::format("{}/{}", claims_in(folder), term);
  const std::string id = fmt::format("{:016x}", fresh_id());
  make_folder(folder);
  if (is_url(folder)) {
    if (!wins_term(path + "/" + id)) return false;
  } else if ((::mkdir(claims_in(folder).c_str(), 0777) != 0 && errno != EEXIST) ||
             ::mkdir(path.c_str(), 0777) != 0) {
    if (errno == EEXIST) return false;
    throw refuse(describe_errno(errno));
  }
  // The number may have been taken and cleared away while this process was suspended.
  const std::set<std::uint64_t> terms = terms_in(folder);
  if (terms.empty() || *terms.rbegin() != term) return false;

  release();
  folder_ = folder;
  term_ = term;
  own_ = path + "/" + id;
  held_ = std::make_shared<std::atomic<bool>>(true);
  follows_a_loss_ = last && !last->is_released;
  own_claims().note(own_, true);
  try {
    if (!is_url(folder)) furnish();
    const nlohmann::json json{{"format", kClaimFormat},
                              {"servers", self_.is_brief && last ? last->servers : self_.servers},
                              {"stands_in", self_.stands_in},
                              {"is_brief", self_.is_brief},
                              {"host", host_identity()},
                              {"id", id}};
    write_file(path + "/holder.json", {json.dump(), "\n"});
    if (identity_of(folder) != identity_)
      publish(claims_in(folder) + "/identity", fmt::format("{:016x}\n", identity_));
  } catch (const StoreFailure&) {
    throw;
  } catch (const std::exception& failure) {
    if (const auto now = terms_in(folder); !now.empty() && *now.rbegin() != term) return false;
    remove_tree(path);
    throw refuse(failure.what());
  }
  for (const std::uint64_t earlier : terms) {
    // Its holder may be adding a file. What NFS keeps of open files stays, and harms nothing.
    const std::string old = fmt::format("{}/{}", claims_in(folder), earlier);
    for (int attempt = 0; earlier < term && attempt < 3 && file_exists(old); ++attempt) {
      if (last && !last->own.empty()) ::rename(last->own.c_str(), (old + "/over").c_str());
      remove_tree(old);
    }
  }
  beating_ = std::jthread(beat, own_, held_.get());
  return true;
}

void FolderClaim::furnish() {
  ::mkdir(own_.c_str(), 0777);
  lock_ = Descriptor(::open((own_ + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  struct flock whole {
    .l_type = F_WRLCK
  };
  ::fcntl(lock_.get(), F_SETLK, &whole);  // A file system may have no locks.
  write_file(own_ + "/pulse", {std::string(sizeof(std::uint64_t), '\0')});
  if (!self_.is_brief) write_file(own_ + "/reserve", {std::string(1 << 16, ' ')});
}

void FolderClaim::release() {
  if (own_.empty()) return;
  AppendedFile::flush_all();
  beating_ = {};
  *held_ = false;
  lock_ = {};
  try {
    const store::Impatient impatient;
    remove_tree(own_);
  } catch (const Error&) {  // The next holder then waits for a lease.
  }
  own_claims().note(std::exchange(own_, ""), false);
}

// It is opened, since a host may answer from its cache whether a file exists.
bool FolderClaim::is_held() const {
  if (is_url(folder_)) return *held_;
  const Descriptor pulse(::open((own_ + "/pulse").c_str(), O_RDONLY | O_CLOEXEC));
  return pulse || (errno != ENOENT && errno != ESTALE && errno != ENOTDIR);
}

bool FolderClaim::move_to(const std::string& folder) {
  if (identity_of(folder) != 0 || !terms_in(folder).empty() || !claim(folder, term_)) return false;
  ++moves_;
  return true;
}

void FolderClaim::check() const {
  if (is_url(folder_) && *held_ && !holds_last_term(own_)) *held_ = false;
  if (!is_held()) throw ClaimLost(folder_ + " is no longer this task's to write in");
}

void FolderClaim::publish(const std::string& path,
                          const std::function<void(const std::string&)>& write) const {
  if (is_url(folder_)) {
    const store::Fence fence([this] { check(); });
    return write(path);
  }
  const std::string draft = own_ + path.substr(path.rfind('/'));
  try {
    write(draft);
    if (::rename(draft.c_str(), path.c_str()) == 0) return sync_folder_of(path);
    if (errno != EXDEV)
      throw Error(fmt::format("cannot write {}: {}", path, describe_errno(errno)));
    check();  // A link leads to another disk, where only this stands between two writers.
    copy_file(draft, path);
    ::unlink(draft.c_str());
  } catch (const Error& failure) {
    ::unlink(draft.c_str());
    check();
    std::string text = failure.what();
    const std::size_t at = text.find(draft);
    if (failure.code() == ExitCode::kPeerUnreachable) throw;
    throw Error(at != std::string::npos ? text.replace(at, draft.size(), path) : text);
  }
}

void FolderClaim::publish(const std::string& path, const std::string& text) const {
  publish(path, [&](const std::string& draft) { write_file(draft, {text}); });
}

void FolderClaim::remove(const std::string& path) const {
  if (is_url(folder_)) {
    check();
    return remove_tree(path);
  }
  const std::string bin = own_ + "/removed";
  const bool is_moved = ::rename(path.c_str(), bin.c_str()) == 0;
  if (!is_moved) check();
  remove_tree(is_moved ? bin : path);
}

void FolderClaim::give_up_reserve() const { ::unlink((own_ + "/reserve").c_str()); }

bool FolderGuest::is_welcome() const {
  const store::Impatient impatient;
  try {
    const std::uint64_t found = FolderClaim::identity_of(folder_);
    if (identity_ == 0) identity_ = found;
    return found == identity_;
  } catch (const StoreFailure&) {  // What it then does there fails by itself.
    return true;
  }
}

}  // namespace easgd
