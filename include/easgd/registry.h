#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "easgd/error.h"

namespace easgd {

/// Factories by the name that a config uses. Built-in ones are registered like anyone's.
template <class Factory>
class Registry {
 public:
  /// Throws InputError if the name is taken.
  void add(const std::string& name, Factory factory) {
    if (!factories_.emplace(name, std::move(factory)).second) {
      throw InputError("\"" + name + "\" is registered twice; give one of them another name");
    }
  }

  /// Sorted.
  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(factories_.size());
    for (const auto& entry : factories_) names.push_back(entry.first);
    return names;
  }

  const Factory& at(const std::string& name) const { return factories_.at(name); }

 private:
  std::map<std::string, Factory> factories_;
};

}  // namespace easgd
