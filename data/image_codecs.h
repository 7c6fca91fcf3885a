#pragma once

// PNG, JPEG, GIF, BMP, WebP and TIFF, each through a library. Every failure is an InputError.

#include <cstdint>
#include <memory>
#include <string_view>

namespace easgd {

struct ImageFacts {
  int width = 0;
  int height = 0;
  bool is_grey = false;
  int orientation = 1;  ///< As EXIF has it, from 1 (upright) to 8.
};

/// The kind's name, by the first bytes; null if they are of none.
const char* image_kind(std::string_view bytes);
/// It refuses an image of over 2^26 pixels.
ImageFacts image_facts(std::string_view bytes);
/// The first frame as it is stored, in RGBA.
std::shared_ptr<std::uint8_t> image_pixels(std::string_view bytes, const ImageFacts& facts);

}  // namespace easgd
