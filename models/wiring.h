#pragma once

#include <set>
#include <string>

#include "easgd/options.h"

namespace easgd {

/// Throws InputError if a layer would get the weights of its namesake in an `earlier` model, and
/// apply them to inputs that have changed places. Both are resolved `model` sections. The layers in
/// `excused` get their weights as the user says.
void check_same_wiring(Options earlier, const std::string& place, Options model,
                       const std::set<std::string>& excused);

}  // namespace easgd
