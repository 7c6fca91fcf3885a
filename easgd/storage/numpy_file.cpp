#include "easgd/storage/numpy_file.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <cstring>

#include "easgd/base/file.h"
#include "easgd/base/limits.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";

/// What follows `key` in the header, a Python dictionary, up to the character `end`.
std::string entry_of(std::string_view header, std::string_view key, char end) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return {};
  return trimmed(header.substr(colon + 1, header.find(end, colon) - colon - 1));
}

std::optional<NumberType> type_of(const std::string& quoted) {
  if (quoted.size() != 5 || std::string_view("<>|=").find(quoted[1]) == std::string_view::npos)
    return std::nullopt;
  const char kind = quoted[2];
  const std::size_t width = quoted[3] - '0';
  if ((width != 1 || kind == 'f') && width != 2 && width != 4 && width != 8) return std::nullopt;
  if (std::string_view("fiub").find(kind) == std::string_view::npos) return std::nullopt;
  using Kind = NumberType::Kind;
  return NumberType{kind == 'f'   ? Kind::kFloat
                    : kind == 'i' ? Kind::kSigned
                                  : Kind::kUnsigned,
                    width, quoted[1] == '>'};
}

class NpzFile final : public ArrayFile {
 public:
  explicit NpzFile(const std::string& path)
      : path_(path),
        copy_(is_url(path) ? store::download(path) : nullptr),
        zip_(::zip_open((copy_ ? path_of(*copy_) : path).c_str(), ZIP_RDONLY, nullptr),
             ::zip_discard) {
    if (!zip_) throw InputError(path + " is damaged: it is not a whole .npz file");
    for (zip_int64_t index = 0; index < ::zip_get_num_entries(zip_.get(), 0); ++index) {
      const char* stored = ::zip_get_name(zip_.get(), index, 0);
      const std::string_view name = stored != nullptr ? stored : "";
      if (name.ends_with(kExtension))
        names_.emplace_back(name.substr(0, name.size() - kExtension.size()));
    }
    if (names_.empty()) {
      throw InputError(path +
                       " holds no NumPy arrays; if it is PyTorch's or Keras's own file, save the "
                       "weights as safetensors or .npz");
    }
  }

  std::vector<std::string> names() const override { return names_; }

  Array describe(const std::string& name) override {
    Array array = parse_npy_header(*unpack(name, kMaxNpyHeaderBytes), path_ + ": " + name);
    array.bytes = {};
    return array;
  }

  Array read(const std::string& name) override {
    const std::string place = path_ + ": " + name;
    const auto content = unpack(name, kMaxNpyHeaderBytes + checked_size(describe(name), place));
    Array array = parse_npy(*content, place);
    array.owner = content;
    return array;
  }

 private:
  std::shared_ptr<std::string> unpack(const std::string& name, std::size_t most) {
    const std::string place = path_ + ": " + name;
    const std::unique_ptr<zip_file_t, decltype(&::zip_fclose)> entry(
        ::zip_fopen(zip_.get(), (name + std::string(kExtension)).c_str(), 0), ::zip_fclose);
    if (!entry)
      throw InputError(fmt::format("{} cannot be read: {}", place, ::zip_strerror(zip_.get())));
    // It grows with what is really there, whatever size the archive claims.
    auto content = std::make_shared<std::string>();
    for (zip_int64_t count = 1; count > 0 && content->size() < most;) {
      const std::size_t size = content->size();
      content->resize(size + std::clamp<std::size_t>(size, 4096, 1U << 24U));
      count = ::zip_fread(entry.get(), content->data() + size, content->size() - size);
      if (count < 0)
        throw InputError(fmt::format("{} is damaged: {}", place, ::zip_file_strerror(entry.get())));
      content->resize(size + count);
    }
    return content;
  }

  std::string path_;
  std::shared_ptr<const Descriptor> copy_;
  std::unique_ptr<zip_t, decltype(&::zip_discard)> zip_;
  std::vector<std::string> names_;
};

}  // namespace

Array parse_npy_header(std::string_view content, const std::string& place) {
  const auto fail = [&](const std::string& problem) { throw InputError(place + " " + problem); };
  if (!content.starts_with(kMagic) || content.size() < 12) fail("is not a NumPy array");
  const std::size_t length_bytes = content[kMagic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &content[kMagic.size() + 2], length_bytes);
  content.remove_prefix(kMagic.size() + 2 + length_bytes);
  if (length > content.size()) fail("is damaged: its header is cut short");
  const std::string_view header = content.substr(0, length);

  const std::string descr = entry_of(header, "descr", ',');
  const auto type = type_of(descr);
  if (!type)
    fail(fmt::format("has the dtype {}; save it as plain numbers, such as float32",
                     printable(descr.substr(0, 40))));
  Array array{.type = type.value_or(kFloat32),
              .fortran_order = entry_of(header, "fortran_order", ',').starts_with("True"),
              .bytes = content.substr(length)};
  const std::string sides = entry_of(header, "shape", ')');
  if (!sides.starts_with('(')) fail("is damaged: its header has no shape");
  for (const std::string& side : split(sides.substr(1), ',')) {
    std::string digits = trimmed(side);
    if (digits.ends_with('L')) digits.pop_back();  // As Python 2 wrote them.
    if (!digits.empty()) array.shape.push_back(parse_integer(digits).value_or(-1));
  }
  if (array.shape.size() > 64 || !array.byte_count())
    fail("is damaged: its shape is beyond reason");
  return array;
}

Array parse_npy(std::string_view content, const std::string& place) {
  Array array = parse_npy_header(content, place);
  if (array.byte_count() != array.bytes.size()) {
    throw InputError(
        fmt::format("{} is damaged: it has {} bytes, which is not what its shape calls for", place,
                    array.bytes.size()));
  }
  return array;
}

std::size_t checked_size(const Array& header, const std::string& place) {
  const std::size_t limit = physical_memory_bytes() / 4;
  const std::size_t claimed = header.byte_count().value();
  if (claimed <= limit) return claimed;
  throw InputError(
      fmt::format("{} claims a shape of {}, which is larger than {}, a quarter of the memory",
                  place, format_shape(header.shape), format_bytes(static_cast<double>(limit))));
}

std::string npy_header(std::string_view descr, const Shape& shape) {
  constexpr std::size_t kAlignment = 64;
  std::string sides;
  for (const std::int64_t side : shape) sides += fmt::format("{},", side);
  std::string text =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", descr, sides);
  while ((kMagic.size() + 4 + text.size() + 1) % kAlignment != 0) text += ' ';
  text += '\n';
  return std::string(kMagic) +
         std::string{1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8U)} +
         text;
}

std::unique_ptr<ArrayFile> open_npz(const std::string& path) {
  return std::make_unique<NpzFile>(path);
}

}  // namespace easgd
