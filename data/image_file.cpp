#include "data/image_file.h"

#include <fmt/format.h>

// Our own copy, since Debian's library may hold its successor under the same names.
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb/stb_image_resize.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "data/formats.h"
#include "data/image_codecs.h"
#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {
namespace {

ImageFacts checked_facts(std::string_view bytes) {
  if (bytes.size() > kMaxImageBytes) throw InputError("the image is over 64 MiB long");
  return image_facts(bytes);
}

/// Lays RGBA pixels on white, and leaves them at the start as `channels` bytes and an opaque alpha.
void flatten(std::uint8_t* pixels, std::size_t count, std::size_t channels) {
  std::uint8_t* out = pixels;
  for (const std::uint8_t* pixel = pixels; pixel != pixels + 4 * count; pixel += 4) {
    const auto seen = [&](int c) {
      return 255 - static_cast<float>((255 - pixel[c]) * pixel[3]) / 255;
    };
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): none is negative.
    const auto put = [&](float value) { *out++ = static_cast<std::uint8_t>(value + 0.5F); };
    if (channels == 1) put(0.299F * seen(0) + 0.587F * seen(1) + 0.114F * seen(2));
    for (int c = 0; channels == 3 && c < 3; ++c) put(seen(c));
    put(255);
  }
}

}  // namespace

bool is_image(std::string_view bytes) { return image_kind(bytes) != nullptr; }

bool has_image_extension(const std::string& path) {
  constexpr std::array kExtensions{".png", ".jpg", ".jpeg", ".jpe", ".jfif",
                                   ".gif", ".bmp", ".webp", ".tif", ".tiff"};
  return std::ranges::count(kExtensions, extension_of(path)) > 0 &&
         !has_compression_extension(path);
}

Shape image_shape(std::string_view bytes) {
  ImageFacts facts = checked_facts(bytes);
  if (facts.orientation > 4) std::swap(facts.width, facts.height);
  return {facts.height, facts.width, facts.is_grey ? 1 : 3};
}

void decode_image(std::string_view bytes, const Shape& shape, float* out) {
  const std::size_t channels = shape.size() == 3 ? shape[2] : 1;
  if ((shape.size() != 2 && shape.size() != 3) || (channels != 1 && channels != 3)) {
    throw InputError(fmt::format(
        "the model takes {}, and an image is [height, width], with 1 or 3 channels after them",
        format_shape(shape)));
  }
  const ImageFacts facts = checked_facts(bytes);
  const int width = facts.width;
  const int height = facts.height;
  const std::shared_ptr<std::uint8_t> pixels = image_pixels(bytes, facts);

  // It is scaled as it is stored, and each cell then goes to its upright place.
  const int turn = facts.orientation;
  const bool transposes = turn > 4;
  const bool flips_x = turn == 2 || turn == 3 || turn == 6 || turn == 7;
  const bool flips_y = turn == 3 || turn == 4 || turn == 7 || turn == 8;
  const auto upright = [&](std::int64_t y, std::int64_t x) {
    if (transposes) std::swap(y, x);
    return out + ((flips_y ? shape[0] - 1 - y : y) * shape[1] + (flips_x ? shape[1] - 1 - x : x)) *
                     channels;
  };
  const auto across = static_cast<int>(shape[transposes ? 0 : 1]);
  const auto down = static_cast<int>(shape[transposes ? 1 : 0]);
  const auto alpha = static_cast<int>(channels);
  flatten(pixels.get(), static_cast<std::size_t>(width) * height, channels);
  const std::uint8_t* cell = pixels.get();
  std::vector<std::uint8_t> scaled;
  if (across != width || down != height) {
    scaled.resize((channels + 1) * across * down);
    // The outside is transparent, so an edge is a mean of the inside alone, as it is in Pillow.
    if (stbir_resize_uint8_generic(cell, width, height, 0, scaled.data(), across, down, 0,
                                   alpha + 1, alpha, 0, STBIR_EDGE_ZERO, STBIR_FILTER_TRIANGLE,
                                   STBIR_COLORSPACE_LINEAR, nullptr) == 0)
      throw std::bad_alloc();
    cell = scaled.data();
  }
  for (int y = 0; y < down; ++y) {
    for (int x = 0; x < across; ++x, cell += channels + 1)
      std::copy_n(cell, channels, upright(y, x));
  }
}

}  // namespace easgd
