#include "easgd/base/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "easgd/base/object_store.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {
namespace {

Descriptor open_regular(const std::string& path, struct stat& facts) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file || ::fstat(file.get(), &facts) != 0)
    throw InputError(fmt::format("cannot read {}: {}", path, describe_errno(errno)));
  if (!S_ISREG(facts.st_mode)) throw InputError("cannot read " + path + ": it is not a file");
  return file;
}

std::size_t read_at(const Descriptor& file, const std::string& path, std::uint64_t offset,
                    void* out, std::size_t count) {
  std::size_t got = 0;
  while (got < count) {
    const ssize_t more = ::pread(file.get(), static_cast<char*>(out) + got, count - got,
                                 static_cast<off_t>(offset + got));
    if (more == 0) break;
    if (more > 0) got += more;
    if (more < 0 && errno != EINTR)
      throw InputError(fmt::format("cannot read {}: {}", path, describe_errno(errno)));
  }
  return got;
}

class LocalFile final : public RandomFile {
 public:
  explicit LocalFile(const std::string& path) : path_(path), file_(open_regular(path, facts_)) {}

  std::uint64_t size() const override { return facts_.st_size; }
  std::size_t read(std::uint64_t offset, void* out, std::size_t count) override {
    return read_at(file_, path_, offset, out, count);
  }

 private:
  std::string path_;
  struct stat facts_ {};
  Descriptor file_;
};

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Descriptor scratch_file() {
  const std::string folder = environment("TMPDIR").value_or("/tmp");
  std::string name = folder + "/easgd-XXXXXX";
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file)
    throw Error(fmt::format("cannot write in {}: {}; set TMPDIR", folder, describe_errno(errno)));
  ::unlink(name.c_str());
  return file;
}

std::string path_of(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

void write_all(const Descriptor& file, std::string_view bytes, const std::string& name) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw write_error(name, errno);
    if (written > 0) bytes.remove_prefix(written);
  }
}

Error write_error(const std::string& path, int cause) {
  return Error(fmt::format("cannot write {}: {}", path, describe_errno(cause)));
}

std::unique_ptr<RandomFile> open_file(const std::string& path) {
  return is_url(path) ? store::open(path) : std::make_unique<LocalFile>(path);
}

MappedFile::MappedFile(const std::string& path) : path_(path) {
  struct stat facts {};
  file_ = is_url(path) ? store::download(path)
                       : std::make_shared<Descriptor>(open_regular(path, facts));
  if (::fstat(file_->get(), &facts) == 0 && facts.st_size == 0) return;
  const void* data = ::mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file_->get(), 0);
  if (data == MAP_FAILED)
    throw InputError(fmt::format("cannot read {}: {}", path, describe_errno(errno)));
  bytes_ = {static_cast<const char*>(data), static_cast<std::size_t>(facts.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::copy(std::string_view part, void* out) const {
  if (read_at(*file_, path_, part.data() - bytes_.data(), out, part.size()) < part.size())
    throw InputError("cannot read " + path_ + ": it has been cut short");
}

void MappedFile::each_block(std::string_view part,
                            const std::function<void(std::string_view)>& visit,
                            std::size_t unit) const {
  constexpr std::size_t kUsualBytes = std::size_t{512} << 10U;
  std::string block(std::min(part.size(), (kUsualBytes / unit + 1) * unit), 0);
  while (!part.empty()) {
    block.resize(std::min(block.size(), part.size()));
    copy(part.substr(0, block.size()), block.data());
    part.remove_prefix(block.size());
    visit(block);
  }
}

MemoryFile::MemoryFile(std::string_view text) : file_(::memfd_create("easgd", MFD_CLOEXEC)) {
  if (!file_ || ::write(file_.get(), text.data(), text.size()) != std::ssize(text))
    throw Error("cannot make a file in memory: " + describe_errno(errno));
}

std::string MemoryFile::path() const {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), file_.get());
}

std::string read_file(const std::string& path, std::size_t max_bytes) {
  const auto check_size = [&](std::uint64_t size) {
    if (size <= max_bytes) return;
    throw InputError(fmt::format("{} is longer than the limit of {}; is it the right file?", path,
                                 format_bytes(static_cast<double>(max_bytes))));
  };
  std::string content;
  if (is_url(path)) {
    const std::unique_ptr<RandomFile> object = store::open(path);
    check_size(object->size());
    content.resize(object->size());
    object->read(0, content.data(), content.size());
    return content;
  }
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));  // It may be a pipe.
  std::array<char, 65536> block{};
  while (true) {
    const ssize_t count = file ? ::read(file.get(), block.data(), block.size()) : -1;
    if (count == 0) return content;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError(fmt::format("cannot read {}: {}", path, describe_errno(errno)));
    check_size(content.append(block.data(), count).size());
  }
}

FileWriter::FileWriter(std::string path) : path_(std::move(path)) {
  if (is_url(path_)) {
    draft_ = path_of(file_ = scratch_file());
    return;
  }
  draft_ = path_ + ".partial";
  file_ = Descriptor(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file_) throw write_error(path_, errno);
}

FileWriter::~FileWriter() {
  if (!is_committed_ && !is_url(path_)) ::unlink(draft_.c_str());
}

void FileWriter::append(std::string_view bytes) {
  write_all(file_, bytes, is_url(path_) ? "a draft of " + path_ + " in TMPDIR" : path_);
  size_ += bytes.size();
}

void FileWriter::commit() {
  if (is_url(path_)) return store::upload(path_, *open_file(draft_));
  is_committed_ = ::fsync(file_.get()) == 0 && ::close(file_.release()) == 0 &&
                  ::rename(draft_.c_str(), path_.c_str()) == 0;
  if (!is_committed_) throw write_error(path_, errno);
  sync_folder_of(path_);
}

void write_file(const std::string& path, const std::vector<std::string_view>& parts) {
  FileWriter file(path);
  for (const std::string_view part : parts) file.append(part);
  file.commit();
}

void copy_file(const std::string& from, const std::string& to) {
  const MappedFile source(from);
  FileWriter file(to);
  source.each_block(source.bytes(), [&](std::string_view block) { file.append(block); });
  file.commit();
}

void sync_folder_of(const std::string& path) {
  const std::string folder = std::filesystem::absolute(path).parent_path();
  const Descriptor opened(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (opened.get() >= 0) ::fsync(opened.get());
}

void refuse_later_format(const std::string& path, std::int64_t format, std::int64_t newest_known) {
  if (format <= newest_known) return;
  throw LaterFormat(fmt::format(
      "{} was written by a later release: it has format {}, and this one reads up to {}; "
      "upgrade easgd",
      path, format, newest_known));
}

void make_folder(const std::string& path) {
  if (is_url(path)) return static_cast<void>(checked_url(path));  // A store needs none.
  std::error_code failure;
  std::filesystem::create_directories(path, failure);
  if (failure) {
    throw InputError(fmt::format("cannot make the folder {}: {}", path, failure.message()));
  }
}

bool file_exists(const std::string& path) {
  return is_url(path) ? store::stat(path).has_value() : ::access(path.c_str(), F_OK) == 0;
}

std::string absolute_path(const std::string& path, const std::string& base) {
  if (is_url(path)) return checked_url(path);
  if (is_url(base) && !path.starts_with('/') && !path.starts_with("~/"))
    return checked_url(base + "/" + path);
  std::filesystem::path full = std::filesystem::path(base) / path;
  if (const auto home = environment("HOME"); home && path.starts_with("~/")) {
    full = *home + path.substr(1);
  }
  return std::filesystem::absolute(full).lexically_normal().string();
}

}  // namespace easgd
