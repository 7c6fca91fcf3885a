#pragma once

#include <string>

#include "easgd/base/arrow_module.h"

namespace easgd {

/// Loads `libeasgd_NAME.so` from our `lib` folder, and gives a symbol of it. Throws InputError.
void* module_symbol(const std::string& name, const char* symbol);

/// `need` names what asks for it, such as a path. Throws StoreFailure.
ArrowModule& arrow_module(const std::string& need);

}  // namespace easgd
