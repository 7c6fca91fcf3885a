#include <nanobind/operators.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "easgd/base/folders.h"
#include "easgd/base/log.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"
#include "easgd/config/flags.h"
#include "python/native/rows.h"
#include "python/native/session.h"

namespace easgd::python {
namespace {

namespace nb = nanobind;
using Jobs = std::map<std::string, std::vector<std::string>>;
using Names = std::map<std::string, std::string>;
using Spans = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

void bind_errors(nb::module_& module) {
  static PyObject* const error =
      nb::exception<Error>(module, "Error", PyExc_RuntimeError).inc_ref().ptr();
  static PyObject* const input_error = PyErr_NewException(
      "easgd.InputError", nb::make_tuple(nb::handle(error), nb::handle(PyExc_ValueError)).ptr(),
      nullptr);
  module.attr("InputError") = nb::handle(input_error);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*unused*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& failure) {
      const nb::handle kind(failure.code() == ExitCode::kBadInput ? input_error : error);
      const nb::object raised = kind(nb::bytes(failure.what()).attr("decode")("utf-8", "replace"));
      raised.attr("exit_code") = static_cast<int>(failure.code());
      PyErr_SetObject(kind.ptr(), raised.ptr());
    }
  });
}

void bind_files(nb::module_& module) {
  module.def("is_url", [](const nb::bytes& path) { return is_url(path.c_str()); });
  module.def("names_in", [](const nb::bytes& folder) {
    const store::Impatient impatient;
    nb::list names;
    for (const std::string& name : names_in(folder.c_str())) names.append(nb::bytes(name.c_str()));
    return names;
  });
  module.def("copy_file", [](const nb::bytes& from, const nb::bytes& to) {
    const store::Impatient impatient;
    copy_file(from.c_str(), to.c_str());
  });
  module.def("remove_tree", [](const nb::bytes& path) {
    const store::Impatient impatient;
    remove_tree(path.c_str());
  });
}

void bind_cluster(nb::module_& module) {
  nb::class_<DeviceSpec>(module, "DeviceSpec")
      .def(
          "__init__",
          [](DeviceSpec* self, std::string_view text) {
            new (self) DeviceSpec(DeviceSpec::parse(text));
          },
          nb::arg("text") = "")
      .def_ro("job", &DeviceSpec::job)
      .def_ro("replica", &DeviceSpec::replica)
      .def_ro("task", &DeviceSpec::task)
      .def_ro("device_type", &DeviceSpec::device_type)
      .def_ro("device_index", &DeviceSpec::device_index)
      .def("merged_with", &DeviceSpec::merged_with)
      .def("__eq__", &DeviceSpec::operator==, nb::is_operator())
      .def("__hash__", [](const DeviceSpec& self) { return nb::hash(nb::cast(self.to_string())); })
      .def("__str__", &DeviceSpec::to_string)
      .def("__repr__",
           [](const DeviceSpec& self) { return "DeviceSpec('" + self.to_string() + "')"; });

  nb::class_<ClusterSpec>(module, "ClusterSpec")
      .def(
          "__init__",
          [](ClusterSpec* self, const Jobs& jobs) {
            ClusterSpec cluster;
            for (const auto& [job, addresses] : jobs)
              cluster.add_job(job, parse_addresses(join(addresses, ",")));
            new (self) ClusterSpec(cluster);
          },
          nb::arg("jobs"))
      .def_prop_ro("jobs", &ClusterSpec::jobs)
      .def("addresses", addresses_of, nb::arg("job"))
      .def("parse_device", &ClusterSpec::parse_device)
      .def("__repr__",
           [](const ClusterSpec& self) { return "ClusterSpec(" + cluster_json(self) + ")"; });
}

void bind_variables(nb::module_& module) {
  nb::enum_<Policy>(module, "Policy")
      .value("ELASTIC", Policy::kElastic)
      .value("AVERAGED", Policy::kAveraged)
      .value("FROZEN", Policy::kFrozen);
  nb::class_<Variable>(module, "Variable")
      .def_ro("name", &Variable::name)
      .def_ro("shape", &Variable::shape)
      .def_ro("offset", &Variable::offset)
      .def_ro("size", &Variable::size)
      .def_ro("local_device", &Variable::local_device)
      .def_prop_ro("policy", [](const Variable& self) { return self.options.policy; });
  nb::class_<VariableRegistry>(module, "VariableRegistry")
      .def(nb::init<DeviceSpec>(), nb::arg("local_device") = DeviceSpec())
      .def(
          "get_variable",
          [](VariableRegistry& self, const std::string& name, const Shape& shape, Policy policy) {
            return self.get_variable(name, shape, {.policy = policy});
          },
          nb::arg("name"), nb::arg("shape"), nb::arg("policy") = Policy::kElastic)
      .def_prop_ro("variables", &VariableRegistry::variables, nb::rv_policy::copy)
      .def_prop_ro("arena_size", &VariableRegistry::arena_size);
}

Job find_job(const std::optional<std::string>& path, const std::vector<std::string>& assignments,
             const ClusterSpec& cluster, const std::optional<std::pair<std::string, int>>& task,
             bool asks_scheduler) {
  Options config = Options::parse("train: {batch_size: 1}");
  if (path) config::overlay(config.node(), config::load(*path).node());
  for (const std::string& assignment : assignments)
    config::assign(config, assignment, {"an argument", {}});
  return task::embedded_job(config, cluster,
                            task ? std::optional(Task{task->first, task->second}) : std::nullopt,
                            asks_scheduler);
}

void bind_job(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def_prop_ro("job_name", [](const Job& self) { return self.task.job; })
      .def_prop_ro("task_index", [](const Job& self) { return self.task.index; })
      .def_prop_ro("rank", [](const Job& self) { return self.roles.rank_of(self.task); })
      .def_prop_ro("workers", [](const Job& self) { return self.roles.trainer_count(); })
      .def_prop_ro("is_chief", [](const Job& self) { return self.task == self.roles.chief; })
      .def_prop_ro("seed", [](const Job& self) { return self.settings.train.seed; })
      .def_prop_ro("run_dir", [](const Job& self) { return self.settings.run_dir; })
      .def_prop_ro("config_json",
                   [](const Job& self) { return config::to_json(self.config.node()); })
      .def_prop_ro("budget_steps", [](const Job& self) { return self.settings.train.steps; })
      .def_prop_ro("budget_epochs", [](const Job& self) { return self.settings.train.epochs; })
      .def_prop_ro("batch_size",
                   [](const Job& self) { return self.settings.train.samples_a_step(); })
      .def_prop_ro("is_deterministic",
                   [](const Job& self) { return self.settings.train.deterministic; })
      .def_prop_ro("timeout_seconds",
                   [](const Job& self) { return to_seconds(self.settings.network.timeout); })
      .def_prop_ro("is_insecure", [](const Job& self) { return self.settings.network.insecure; })
      .def_prop_ro("secret_file", [](const Job& self) { return self.settings.network.secret_file; })
      .def_prop_ro("has_loopback_servers",
                   [](const Job& self) {
                     return std::ranges::any_of(self.servers().addresses, &Address::is_loopback);
                   })
      .def_ro("cluster", &Job::cluster);
  module.def("find_job", find_job, nb::arg("path").none(), nb::arg("assignments"),
             nb::arg("cluster"), nb::arg("task").none(), nb::arg("asks_scheduler"));
  module.def("stop_requested", stop_requested);
  module.def("warn", log::warning);
  module.def("samples_at",
             [](std::uint64_t begin, std::uint64_t end, std::uint64_t samples, std::uint64_t seed) {
               return task::samples_at({begin, end}, samples, seed);
             });
}

Share share_of(const Spans& spans) {
  Share share;
  for (const auto& [begin, end] : spans) share.push_back({begin, end});
  return share;
}

template <class Intervals>
Spans spans_of(const Intervals& intervals) {
  Spans spans;
  for (const Interval each : intervals) spans.emplace_back(each.begin, each.end);
  return spans;
}

void bind_group(nb::module_& module) {
  module.def("cut_shares", [](const Job& job, const VariableRegistry& variables,
                              const std::vector<bool>& takes_part) {
    std::vector<Spans> shares;
    const Layout layout(variables, job.settings.placement.policy,
                        std::max<std::size_t>(job.roles.servers.size(), 1));
    for (const Share& share : cut_shares(layout, takes_part)) shares.push_back(spans_of(share));
    return shares;
  });
  module.def("hash_of_cells",
             [](const Variable& variable, std::size_t begin, std::size_t end, const Arena& arena) {
               return hash_of_cells(variable, {begin, end}, arena.data());
             });
  nb::class_<SharedStopSignals>(module, "StopSignals").def(nb::init<>());
  nb::class_<FollowerSession>(module, "Follower")
      .def("__init__",
           [](FollowerSession* self, const std::string& config_json,
              const std::vector<std::string>& servers, std::size_t trainers, std::uint64_t samples,
              const std::tuple<std::uint32_t, std::uint64_t, std::uint32_t>& sender,
              const VariableRegistry& variables, const Spans& share, nb::object replica) {
             const auto [rank, incarnation, follower] = sender;
             new (self) FollowerSession({config_json, servers, trainers, samples},
                                        {rank, incarnation, follower}, variables, share_of(share),
                                        std::move(replica));
           })
      .def("obey", &FollowerSession::obey, nb::arg(), nb::arg().noconvert().none())
      .def("report", &FollowerSession::report);
}

/// Each buffer is its type as safetensors names it, its shape and its bytes.
void set_extras(Session& session, const Names& aliases, const Names& former_names,
                const std::map<std::string, std::tuple<std::string, Shape, nb::bytes>>& buffers) {
  Extras extras{.aliases = aliases, .former_names = former_names};
  for (const auto& [name, buffer] : buffers) {
    const auto& [type, shape, bytes] = buffer;
    const auto owner = std::make_shared<const std::string>(bytes.c_str(), bytes.size());
    extras.buffers[name] = {
        .shape = shape, .type = number_type(type), .bytes = *owner, .owner = owner};
  }
  session.training().set_extras(std::move(extras));
}

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, const Job& job, const VariableRegistry& variables, nb::object replica,
             int threads, std::uint64_t samples, bool wants_reports,
             const std::vector<Spans>& shares, nb::object channel,
             const std::vector<std::pair<std::string, std::string>>& tables) {
            Session::Loop loop{threads, samples, wants_reports, {}, std::move(channel)};
            for (const Spans& share : shares) loop.shares.push_back(share_of(share));
            for (const auto& [name, json] : tables)
              loop.server_tables.push_back(task::read_server_table(name, json));
            new (self) Session(job, variables, std::move(replica), std::move(loop));
          },
          nb::arg("job"), nb::arg("variables"), nb::arg("replica"), nb::arg("threads"),
          nb::arg("samples"), nb::arg("wants_reports"), nb::arg("shares") = std::vector<Spans>(),
          nb::arg("channel") = nb::none(),
          nb::arg("tables") = std::vector<std::pair<std::string, std::string>>())
      .def("set_extras", set_extras)
      .def("look_ahead", &Session::look_ahead)
      .def("state_file",
           [](Session& self) {
             const auto path = self.embedded().optimizer_file();
             return path ? std::optional(nb::bytes(path->c_str())) : std::nullopt;
           })
      .def("take_reports",
           [](Session& self) {
             nb::list reports;
             for (const worker::ExchangeReport& each : self.take_reports()) {
               reports.append(nb::make_tuple(each.number, each.step, each.bytes, each.seconds,
                                             each.distance, each.stall_seconds));
             }
             return reports;
           })
      .def_prop_ro("lease",
                   [](Session& self) {
                     const task::LeasedSamples& lease = self.embedded().lease();
                     return std::tuple(lease.restarts(), lease.seed(), spans_of(lease.queued()));
                   })
      .def("running", &Session::running)
      .def("step", &Session::step)
      .def("add_losses", &Session::add_losses)
      .def("finish", &Session::finish)
      .def("abandon", &Session::abandon)
      .def("pull_center", &Session::pull_center, nb::arg().noconvert())
      .def("report", &Session::report)
      .def("center_devices",
           [](Session& self, std::size_t index) {
             return self.training().layout().center_devices(index);
           })
      .def_prop_ro("moving_rate", [](Session& self) { return self.training().moving_rate(); })
      .def_prop_ro("is_chief", [](Session& self) { return self.embedded().is_chief(); })
      .def_prop_ro("steps", [](Session& self) { return self.embedded().own_work().steps; })
      .def_prop_ro("exchanges", [](Session& self) { return self.embedded().own_work().exchanges; })
      .def_prop_ro("progress", [](Session& self) { return self.embedded().progress(); })
      .def_prop_ro("job_steps", [](Session& self) { return self.embedded().job_work().steps; });
}

}  // namespace
}  // namespace easgd::python

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);
  module.attr("version") = easgd::split(easgd::version_line(), ' ').back();
  easgd::python::bind_errors(module);
  easgd::python::bind_cluster(module);
  easgd::python::bind_files(module);
  easgd::python::bind_variables(module);
  easgd::python::bind_job(module);
  easgd::python::bind_group(module);
  easgd::python::bind_session(module);
  easgd::python::bind_rows(module);
}
