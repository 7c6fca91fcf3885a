#pragma once

// A run's `servers.json`, format 1: where its center is, for as long as its job is open.

#include <string>
#include <vector>

#include "easgd/cluster.h"

namespace easgd {

/// Throws Error.
void write_servers(const std::string& path, const std::vector<Address>& addresses);
/// Throws InputError.
std::vector<Address> read_servers(const std::string& path);

}  // namespace easgd
