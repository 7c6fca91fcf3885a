#include "data/image_codecs.h"

#include <fmt/format.h>
#include <libexif/exif-loader.h>
#include <stb/stb_image.h>
#include <tiffio.h>
#include <webp/decode.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <span>

#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {
namespace {

using namespace std::string_view_literals;

const std::uint8_t* as_bytes(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

std::uint32_t word_at(std::string_view bytes, std::size_t at) {
  std::uint32_t word = 0;
  if (at + sizeof word <= bytes.size()) std::memcpy(&word, &bytes[at], sizeof word);
  return word;
}

[[noreturn]] void fail_decoding(const char* reason) {
  throw InputError(
      fmt::format("the image is damaged ({})", printable(reason != nullptr ? reason : "")));
}

/// Whether a JPEG lacks the marker of its end. Newer versions of stb would make the rest up.
bool is_cut_jpeg(std::string_view bytes) {
  if (!bytes.starts_with("\xff\xd8")) return false;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
  constexpr unsigned char kStartOfScan = 0xda;
  std::size_t at = 2;  // The segments before the pixels may hold a thumbnail, with its own end.
  while (at + 4 <= bytes.size() && byte(at) == 0xff && byte(at + 1) != kStartOfScan)
    at += byte(at + 1) == 0xff ? 1 : 2 + 256 * byte(at + 2) + byte(at + 3);
  return bytes.find("\xff\xd9", at) == std::string_view::npos;
}

/// Of a PNG or a WebP image, which are both made of chunks. Empty if it has none.
std::string_view exif_chunk(std::string_view bytes) {
  const bool is_png = bytes.starts_with("\x89PNG");
  for (std::size_t at = is_png ? 8 : 12; at + 8 <= bytes.size();) {
    const std::size_t size =
        is_png ? __builtin_bswap32(word_at(bytes, at)) : word_at(bytes, at + 4);
    if (bytes.substr(is_png ? at + 4 : at, 4) == (is_png ? "eXIf" : "EXIF"))
      return bytes.substr(at + 8, size);
    at += 8 + size + (is_png ? 4 : size % 2);
  }
  return {};
}

int exif_orientation(std::string_view bytes, bool is_jpeg) {
  std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(nullptr, exif_data_unref);
  if (is_jpeg) {
    const std::unique_ptr<ExifLoader, decltype(&exif_loader_unref)> loader(exif_loader_new(),
                                                                           exif_loader_unref);
    exif_loader_write(loader.get(), const_cast<std::uint8_t*>(as_bytes(bytes)),
                      static_cast<unsigned>(bytes.size()));
    exif.reset(exif_loader_get_data(loader.get()));
  } else if (std::string chunk(exif_chunk(bytes)); !chunk.empty()) {
    if (!chunk.starts_with("Exif")) chunk.insert(0, "Exif\0\0"sv);
    exif.reset(exif_data_new_from_data(as_bytes(chunk), static_cast<unsigned>(chunk.size())));
  }
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

class TiffImage {
 public:
  explicit TiffImage(std::string_view bytes) : bytes_(bytes) {
    // The library would print what we report ourselves.
    [[maybe_unused]] static const bool is_quiet =
        (TIFFSetErrorHandler(nullptr), TIFFSetWarningHandler(nullptr), true);
    tiff_.reset(TIFFClientOpen(
        "image", "rm", this, read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return 0; }, seek,
        [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return static_cast<TiffImage*>(self)->bytes_.size(); },
        nullptr, nullptr));
    if (!tiff_) fail_decoding("its header cannot be read");
  }
  TiffImage(const TiffImage&) = delete;
  TiffImage& operator=(const TiffImage&) = delete;

  ImageFacts facts() const {
    std::array<char, 1024> reason{};
    if (TIFFRGBAImageOK(tiff_.get(), reason.data()) == 0)
      throw InputError("the TIFF image is of a kind that cannot be read: " +
                       printable(reason.data()));
    constexpr tmsize_t kMostTileBytes = 1 << 28;
    if (TIFFIsTiled(tiff_.get()) != 0 && TIFFTileSize(tiff_.get()) > kMostTileBytes)
      fail_decoding("it claims too large a tile");
    return {static_cast<int>(field<std::uint32_t>(TIFFTAG_IMAGEWIDTH)),
            static_cast<int>(field<std::uint32_t>(TIFFTAG_IMAGELENGTH)),
            field<std::uint16_t>(TIFFTAG_PHOTOMETRIC) <= PHOTOMETRIC_MINISBLACK,
            field<std::uint16_t>(TIFFTAG_ORIENTATION)};
  }

  void decode(const ImageFacts& facts, std::uint8_t* pixels) const {
    // Asked for the file's own orientation, it turns nothing.
    if (TIFFReadRGBAImageOriented(tiff_.get(), facts.width, facts.height,
                                  reinterpret_cast<std::uint32_t*>(pixels), facts.orientation,
                                  1) == 0)
      fail_decoding("its pixels cannot be read");
    // Its colours come multiplied by their alpha, so this lays them on white.
    for (std::size_t left = static_cast<std::size_t>(facts.width) * facts.height; left-- > 0;
         pixels += 4) {
      const int clear = 255 - pixels[3];
      for (std::uint8_t& value : std::span(pixels, 4))
        value = static_cast<std::uint8_t>(std::min(value + clear, 255));
    }
  }

 private:
  static tmsize_t read(thandle_t handle, void* out, tmsize_t count) {
    auto& self = *static_cast<TiffImage*>(handle);
    if (self.at_ >= self.bytes_.size()) return 0;
    const std::size_t got = self.bytes_.copy(static_cast<char*>(out), count, self.at_);
    self.at_ += got;
    return static_cast<tmsize_t>(got);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    auto& self = *static_cast<TiffImage*>(handle);
    return self.at_ = offset + (from == SEEK_CUR   ? self.at_
                                : from == SEEK_END ? self.bytes_.size()
                                                   : 0);
  }

  template <class Number>
  Number field(std::uint32_t tag) const {
    Number value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  std::string_view bytes_;
  toff_t at_ = 0;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

}  // namespace

const char* image_kind(std::string_view bytes) {
  const auto has = [&](std::size_t at, std::string_view mark) {
    return bytes.size() >= at && bytes.substr(at).starts_with(mark);
  };
  if (has(0, "\x89PNG")) return "PNG";
  if (has(0, "\xff\xd8\xff")) return "JPEG";
  if (has(0, "GIF87a") || has(0, "GIF89a")) return "GIF";
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return "BMP";
  if (has(0, "RIFF") && has(8, "WEBP")) return "WebP";
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv) || has(0, "II+\0"sv)) return "TIFF";
  return has(4, "ftypavif") ? "AVIF" : has(4, "ftyphei") || has(4, "ftypmif1") ? "HEIC" : nullptr;
}

ImageFacts image_facts(std::string_view bytes) {
  constexpr std::int64_t kMaxPixels = std::int64_t{1} << 26U;
  const std::string_view kind = image_kind(bytes) != nullptr ? image_kind(bytes) : "";
  // stb knows other formats, whose decoders we would rather not expose.
  if (kind.empty()) throw InputError("it is no PNG, JPEG, GIF, BMP, WebP or TIFF image");
  if (kind == "AVIF" || kind == "HEIC")
    throw InputError(
        fmt::format("it is an image in {}, which cannot be read; save it as JPEG", kind));
  ImageFacts facts;
  int channels = 3;
  if (kind == "TIFF") {
    facts = TiffImage(bytes).facts();
  } else if ((kind == "WebP"
                  ? WebPGetInfo(as_bytes(bytes), bytes.size(), &facts.width, &facts.height)
                  : stbi_info_from_memory(as_bytes(bytes), static_cast<int>(bytes.size()),
                                          &facts.width, &facts.height, &channels)) == 0) {
    throw InputError("the image's header is damaged, or claims too large a size");
  }
  if (kind == "BMP" && facts.height > INT_MIN) facts.height = std::abs(facts.height);
  if (facts.width < 1 || facts.height < 1 || std::int64_t{facts.width} * facts.height > kMaxPixels)
    throw InputError(fmt::format("the image claims {} by {} pixels, and the limit is 2^26 in all",
                                 facts.width, facts.height));
  facts.is_grey = facts.is_grey || channels < 3;
  if (kind == "JPEG" || kind == "PNG" || kind == "WebP")
    facts.orientation = exif_orientation(bytes, kind == "JPEG");
  if (facts.orientation < 1 || facts.orientation > 8) facts.orientation = 1;
  return facts;
}

std::shared_ptr<std::uint8_t> image_pixels(std::string_view bytes, const ImageFacts& facts) {
  const std::string_view kind = image_kind(bytes);
  if (is_cut_jpeg(bytes) || (kind == "BMP" && word_at(bytes, 2) > bytes.size()) ||
      (kind == "GIF" && bytes.rfind("\0;"sv) == std::string_view::npos))
    fail_decoding("it is cut short");
  const std::size_t size = std::size_t{4} * facts.width * facts.height;
  if (kind == "TIFF" || kind == "WebP") {
    const std::shared_ptr<std::uint8_t> pixels(static_cast<std::uint8_t*>(std::malloc(size)),
                                               std::free);
    if (!pixels) throw std::bad_alloc();
    if (kind == "TIFF") {
      TiffImage(bytes).decode(facts, pixels.get());
    } else if (WebPDecodeRGBAInto(as_bytes(bytes), bytes.size(), pixels.get(), size,
                                  4 * facts.width) == nullptr) {
      fail_decoding("or it is an animation");
    }
    return pixels;
  }
  int width = 0;
  int height = 0;
  const std::shared_ptr<std::uint8_t> pixels(
      stbi_load_from_memory(as_bytes(bytes), static_cast<int>(bytes.size()), &width, &height,
                            nullptr, 4),
      stbi_image_free);
  if (!pixels) fail_decoding(stbi_failure_reason());
  if (width != facts.width || height != facts.height) fail_decoding("it has two sizes");
  return pixels;
}

}  // namespace easgd
