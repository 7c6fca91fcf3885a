#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "easgd/error.h"

namespace easgd {

/// Runs a program's body, and turns what it throws into one logged message and an exit code.
int run_program(const std::function<ExitCode()>& body);

/// From now on SIGINT, SIGTERM and SIGHUP only ask for a stop. A second SIGINT exits at once.
void catch_stop_signals();
bool stop_requested();
/// 130 after SIGINT, otherwise 143.
ExitCode stop_exit_code();

/// Makes malloc keep freed message buffers, which would otherwise be mapped and faulted in anew
/// for every chunk.
void keep_freed_pages();

std::optional<std::string> environment(const char* name);
/// Cores that this process may use, after its affinity and its container's quota.
int usable_cores();
std::uint64_t physical_memory_bytes();
/// The most memory that this process has had resident.
std::uint64_t peak_resident_bytes();
/// Not zero, and different for each call and process.
std::uint64_t fresh_id();

}  // namespace easgd
