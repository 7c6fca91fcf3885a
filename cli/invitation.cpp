#include "cli/invitation.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/file_source.h"
#include "easgd/error.h"

namespace easgd::cli {

using nlohmann::json;

std::string Invitation::to_text() const {
  return json{{"config", config},
              {"port_offsets", port_offsets},
              {"is_script", is_script},
              {"chief_trains", chief_trains}}
      .dump(-1, ' ', false, json::error_handler_t::replace);
}

Invitation Invitation::parse(const std::string& text) {
  try {
    const json fields = json::parse(text);
    return {fields.at("config"), fields.at("port_offsets"), fields.at("is_script"),
            fields.at("chief_trains")};
  } catch (const json::exception& failure) {
    throw InputError(std::string("the job's invitation cannot be read: ") + failure.what());
  }
}

void check_takes_any_workers(const Job& job, const std::string& flag) {
  const ElasticSettings& elastic = job.settings.elastic;
  if (job.settings.train.deterministic) {
    Options(job.config)
        .section("train")
        .fail("deterministic", "cannot hold for workers that come and go");
  }
  if (Options config = job.config; config.has("data")) {
    Options data = config.section("data");
    if (data.has("split") && data.is("split", "by_worker") && data.has("train") &&
        std::ranges::none_of(data.texts("train"), names_a_worker)) {
      data.fail("split", "needs the number of workers, which " + flag +
                             " leaves open; put {worker} in the path");
    }
  }
  if (elastic.moving_rate(1) != elastic.moving_rate(2)) {
    throw InputError("this elastic.moving_rate depends on the number of workers, which " + flag +
                     " leaves open; set it to a number");
  }
}

std::string open_tf_config(const std::vector<Address>& servers, const Task& task, bool has_chief) {
  const std::string unused = "127.0.0.1:1";  // Only servers are ever dialled.
  json cluster;
  if (has_chief) cluster["chief"] = json::array({unused});
  cluster["worker"][std::to_string(task.job == "worker" ? task.index : 0)] = unused;
  for (std::size_t index = 0; index < servers.size(); ++index)
    cluster["ps"][std::to_string(index)] = servers[index].to_string();
  return json{{"cluster", cluster}, {"task", {{"type", task.job}, {"index", task.index}}}}.dump();
}

}  // namespace easgd::cli
