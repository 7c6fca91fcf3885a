#pragma once
// Image files as a model takes them. Every failure is an InputError, to which the caller adds the
// place.

#include <string_view>

#include "easgd/variables.h"

namespace easgd {

inline constexpr std::size_t kMaxImageBytes = std::size_t{64} << 20U;

/// By its first bytes. It may be of a kind that cannot be read.
bool is_image(std::string_view bytes);
bool has_image_extension(const std::string& path);

/// [height, width, 1] for a grey image, and otherwise [height, width, 3].
Shape image_shape(std::string_view bytes);

/// Writes values from 0 to 255 in `shape`, which is [height, width] or has 1 or 3 channels. The
/// image is turned upright, stretched to fit, and laid on white where it is transparent.
void decode_image(std::string_view bytes, const Shape& shape, float* out);

}  // namespace easgd
