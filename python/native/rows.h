#pragma once

#include <nanobind/nanobind.h>

namespace easgd::python {

/// Adds what `easgd.torch.EmbeddingBag` needs. The class `Session` must be bound already.
void bind_rows(nanobind::module_& module);

}  // namespace easgd::python
