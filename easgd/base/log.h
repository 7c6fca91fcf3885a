#pragma once

#include <string>

/// The process's log. Any thread may write to it.
namespace easgd::log {

/// Starts each line with the time and `name`. A quiet process writes only warnings and errors to
/// standard error, and without the time, because its launcher shows them. Call it before starting
/// threads.
void identify(const std::string& name, bool quiet);
/// Also appends every line to a file. If that is another host's, its name gains a mark of this one.
void copy_to(const std::string& path);

void info(const std::string& message);
void warning(const std::string& message);
/// Nothing if this process has already said it.
void warning_once(const std::string& message);
void error(const std::string& message);

}  // namespace easgd::log
