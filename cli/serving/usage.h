#pragma once

#include "easgd/config/flags.h"

namespace easgd::cli {

inline Usage serve_usage() {
  return {"easgd serve",
          "MODEL",
          "Serves the newest model of a file, a run or a folder of runs, as a page and as JSON.",
          "easgd serve runs/mine --port 8080",
          {{"port", "P", "8080 by default; 0 for any that is free"},
           {"host", "HOST", "127.0.0.1 by default. Whoever can reach another may use the model"},
           {"max-upload-mib", "N", "The largest request; 16 by default"},
           {"threads", "N", "That predict; by default one for each core"},
           {"no-follow", "", "Keeps the first model, whatever newer ones come"},
           {"plugin", "FILE", "A plug-in that has the model's type"}}};
}

}  // namespace easgd::cli
