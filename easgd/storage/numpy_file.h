#pragma once

// NumPy's files. Every failure is an InputError.

#include "easgd/storage/array_file.h"

namespace easgd {

/// The content of an `.npy` file, which the result points into. `place` names it in errors.
Array parse_npy(std::string_view content, const std::string& place);

std::unique_ptr<ArrayFile> open_npz(const std::string& path);

}  // namespace easgd
