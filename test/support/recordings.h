#pragma once

#include <nlohmann/json.hpp>

#include "easgd/base/file.h"
#include "easgd/base/process.h"

namespace easgd::test {

using Json = nlohmann::json;

/// Values recorded from TensorFlow 1.14. EASGD_VECTORS names another recording of the same form.
inline Json recording(const std::string& name) {
  const std::string folder = environment("EASGD_VECTORS").value_or(EASGD_TEST_DIR "/vectors");
  return Json::parse(read_file(folder + "/" + name + ".json"));
}

}  // namespace easgd::test
