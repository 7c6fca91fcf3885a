#pragma once

// NumPy's files. Every failure is an InputError.

#include "easgd/storage/array_file.h"

namespace easgd {

/// The content of an `.npy` file, which the result points into. `place` names it in errors.
Array parse_npy(std::string_view content, const std::string& place);

/// From the start of such a file: the shape and the type, with whatever bytes follow the header.
Array parse_npy_header(std::string_view content, const std::string& place);
/// The bytes that a header claims, if there is the memory for them.
std::size_t checked_size(const Array& header, const std::string& place);
/// More than any header of plain numbers takes.
inline constexpr std::size_t kMaxNpyHeaderBytes = 65536;
/// What comes before the values of an array in C's order; `descr` is such as "<f4".
std::string npy_header(std::string_view descr, const Shape& shape);

std::unique_ptr<ArrayFile> open_npz(const std::string& path);

}  // namespace easgd
