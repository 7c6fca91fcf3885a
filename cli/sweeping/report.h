#pragma once

#include <string>

#include "cli/sweeping/findings.h"

namespace easgd::cli {

/// A page that needs no other file. Its words and tables are HTML, and a script draws its figures.
std::string report_html(const Sweep& sweep, const Findings& findings, const std::string& title);

}  // namespace easgd::cli
