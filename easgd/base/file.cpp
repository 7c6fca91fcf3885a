#include "easgd/base/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {
namespace {

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

Error write_error(const std::string& path, int cause) {
  return Error(fmt::format("cannot write {}: {}", path, describe_errno(cause)));
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

MappedFile::MappedFile(const std::string& path)
    : path_(path), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat facts {};
  const auto fail = [&](const std::string& cause) {
    throw InputError(fmt::format("cannot read {}: {}", path, cause));
  };
  if (!file_ || ::fstat(file_.get(), &facts) != 0) fail(describe_errno(errno));
  if (!S_ISREG(facts.st_mode)) fail("it is not a file");
  if (facts.st_size == 0) return;
  const void* data = ::mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (data == MAP_FAILED) fail(describe_errno(errno));
  bytes_ = {static_cast<const char*>(data), static_cast<std::size_t>(facts.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::copy(std::string_view part, void* out) const {
  for (auto* to = static_cast<char*>(out); !part.empty();) {
    const ssize_t count = ::pread(file_.get(), to, part.size(), part.data() - bytes_.data());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      throw InputError(fmt::format("cannot read {}: {}", path_,
                                   count < 0 ? describe_errno(errno) : "it has been cut short"));
    }
    part.remove_prefix(count);
    to += count;
  }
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
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  std::array<char, 65536> block{};
  while (true) {
    const ssize_t count = file ? ::read(file.get(), block.data(), block.size()) : -1;
    if (count == 0) return content;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError(fmt::format("cannot read {}: {}", path, describe_errno(errno)));
    content.append(block.data(), count);
    if (content.size() > max_bytes) {
      throw InputError(fmt::format("{} is longer than the limit of {}; is it the right file?", path,
                                   format_bytes(static_cast<double>(max_bytes))));
    }
  }
}

FileWriter::FileWriter(std::string path)
    : path_(std::move(path)),
      draft_(path_ + ".partial"),
      file_(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!file_) throw write_error(path_, errno);
}

FileWriter::~FileWriter() {
  if (!is_committed_) ::unlink(draft_.c_str());
}

void FileWriter::append(std::string_view bytes) {
  if (!write_all(file_, bytes)) throw write_error(path_, errno);
  size_ += bytes.size();
}

void FileWriter::commit() {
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

AppendedFile::AppendedFile(std::string path)
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (!file_) throw write_error(path_, errno);
  const auto whole = static_cast<off_t>(size());
  off_t end = whole;
  for (char last = 0; end > 0 && ::pread(file_.get(), &last, 1, end - 1) == 1 && last != '\n';)
    --end;
  if (end < whole && ::ftruncate(file_.get(), end) != 0) throw write_error(path_, errno);
}

std::size_t AppendedFile::size() const {
  return static_cast<std::size_t>(std::max<off_t>(::lseek(file_.get(), 0, SEEK_END), 0));
}

void AppendedFile::append(std::string_view text) const {
  const auto before = static_cast<off_t>(size());
  if (write_all(file_, text)) return;
  const int cause = errno;
  throw write_error(path_, ::ftruncate(file_.get(), before) == 0 ? cause : errno);
}

void refuse_later_format(const std::string& path, std::int64_t format, std::int64_t newest_known) {
  if (format <= newest_known) return;
  throw LaterFormat(fmt::format(
      "{} was written by a later release: it has format {}, and this one reads up to {}; "
      "upgrade easgd",
      path, format, newest_known));
}

void make_folder(const std::string& path) {
  std::error_code failure;
  std::filesystem::create_directories(path, failure);
  if (failure) {
    throw InputError(fmt::format("cannot make the folder {}: {}", path, failure.message()));
  }
}

bool file_exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

std::string absolute_path(const std::string& path, const std::string& base) {
  std::filesystem::path full = std::filesystem::path(base) / path;
  if (const auto home = environment("HOME"); home && path.starts_with("~/")) {
    full = *home + path.substr(1);
  }
  return std::filesystem::absolute(full).lexically_normal().string();
}

}  // namespace easgd
