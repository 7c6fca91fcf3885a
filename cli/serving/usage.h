#pragma once

#include "easgd/config/flags.h"

namespace easgd::cli {

inline Usage serve_usage() {
  return {"easgd serve",
          "MODEL",
          "Serves a model's predictions, as a page and as JSON.",
          "easgd serve runs/mine/model.safetensors --port 8080",
          {{"port", "P", "8080 by default; 0 for any that is free"},
           {"host", "HOST", "127.0.0.1 by default. Whoever can reach another may use the model"},
           {"max-upload-mib", "N", "The largest request; 16 by default"},
           {"plugin", "FILE", "A plug-in that has the model's type"}}};
}

}  // namespace easgd::cli
