#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace easgd {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// Throws InputError if the file cannot be read or is longer than `max_bytes`.
std::string read_file(const std::string& path, std::size_t max_bytes = std::string::npos);

/// Readers see the old file or the whole new one, also after a crash. Throws Error.
void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

/// Throws Error.
void append_to_file(const std::string& path, std::string_view text);

/// Makes the folder and its parents. Throws InputError.
void make_folder(const std::string& path);

bool file_exists(const std::string& path);

/// `path` made absolute from `base`, or from the working directory if that is empty. A leading
/// `~/` is the home folder.
std::string absolute_path(const std::string& path, const std::string& base = {});

}  // namespace easgd
