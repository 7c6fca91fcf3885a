#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace easgd {

struct Flag {
  std::string name;   ///< With dashes; underscores work too. "output" is also -o.
  std::string value;  ///< Its value's name in the help, such as "N". Empty for a switch.
  std::string help;   ///< Empty for a flag that the help leaves out.
};

/// A program or subcommand, as its `--help` tells it.
struct Usage {
  std::string command;
  std::string operand;  ///< Such as "MODEL CONFIG", "MODEL..." for any number, or "[RUN_DIR]".
  std::string summary;
  std::string example;
  std::vector<Flag> flags;
  bool takes_command = false;  ///< After `--`.
};

/// A parsed command line.
class Flags {
 public:
  /// Returns nothing once it has answered `--help` or `--version`. Throws InputError.
  static std::optional<Flags> parse(const Usage& usage, std::vector<std::string> arguments);

  /// The first; empty if there is none.
  std::string operand() const { return operands_.empty() ? "" : operands_.front(); }
  const std::vector<std::string>& operands() const { return operands_; }
  const std::vector<std::string>& command() const { return command_; }
  bool has(const std::string& name) const { return values_.contains(name); }
  /// The last value given.
  std::optional<std::string> text(const std::string& name) const;
  /// Throws InputError if it was not given.
  std::string required(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const;
  std::optional<int> integer(const std::string& name, int low, int high) const;

 private:
  std::vector<std::string> operands_;
  std::vector<std::string> command_;
  std::map<std::string, std::vector<std::string>> values_;
};

/// "easgd 1.2.3"
std::string version_line();

}  // namespace easgd
