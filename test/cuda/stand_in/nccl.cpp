#include <nccl.h>

#include <algorithm>
#include <utility>

#include "test/cuda/stand_in/stand_in.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

struct ncclComm {
  int ranks = 0;
  int rank = 0;
  int device = 0;
  int operations = 0;
  ncclResult_t state = ncclInProgress;
};

namespace {

constexpr int kFaultyOperation = 20;

struct Part {
  ncclComm_t comm;
  const float* in;
  float* out;
  std::size_t count;
  cudaStream_t stream;
  int root;  ///< -1 to average.
};

int group_depth = 0;
/// The last group's parts, which have not reached their streams yet.
std::vector<Part> parts;
std::shared_ptr<Operation> absent_rank;

ncclResult_t add(const Part& part, ncclDataType_t type) {
  require(group_depth > 0, "one thread made a collective call outside a group, which would hang");
  require(part.comm->state == ncclSuccess, "a communicator was used while it was busy or failed");
  require(part.stream->device == part.comm->device, "a collective went to another device's stream");
  require_allocated(part.comm->device, part.out, part.count * sizeof(float));
  parts.push_back(part);
  return type == ncclFloat ? ncclSuccess : ncclInvalidArgument;
}

void submit(const std::vector<Part>& all) {
  const Part first = all.front();
  require(static_cast<int>(all.size()) == first.comm->ranks &&
              std::all_of(
                  all.begin(), all.end(),
                  [&](const Part& p) { return p.count == first.count && p.root == first.root; }),
          "the ranks of a group disagree on a collective");
  const std::string failure = setting("STAND_IN_NCCL_FAULT", "");
  const auto result = std::make_shared<std::vector<float>>(first.count);
  std::vector<std::shared_ptr<Operation>> arrivals;
  for (const Part& part : all) {
    const float weight = part.root < 0 ? 1 / static_cast<float>(all.size()) : 1;
    const bool gives = part.root < 0 || part.root == part.comm->rank;
    arrivals.push_back(enqueue(part.stream, [=] {
      for (std::size_t i = 0; gives && i < part.count; ++i) (*result)[i] += weight * part.in[i];
    }));
    part.comm->state = ncclSuccess;
    if (failure.empty() || part.comm->rank != 1 || ++part.comm->operations != kFaultyOperation)
      continue;
    arrivals.push_back(absent_rank = std::make_shared<Operation>());
    if (failure == "error") part.comm->state = ncclUnhandledCudaError;
  }
  for (const Part& part : all) {
    enqueue(
        part.stream, [=] { std::copy(result->begin(), result->end(), part.out); }, arrivals);
  }
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "an error of the stand-in"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  *uniqueId = {};
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(group_depth-- > 0, "a group was ended twice");
  for (const Part& part : parts) part.comm->state = ncclInProgress;
  return parts.empty() ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId /*commId*/, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0 && (group_depth > 0 || nranks == 1),
          "joining would block with no deadline");
  *comm = new ncclComm{nranks, rank, current_device()};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = comm->state;
  if (!parts.empty()) {
    submit(std::exchange(parts, {}));
  } else if (comm->state == ncclInProgress) {
    comm->state = ncclSuccess;
  }
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (absent_rank) absent_rank->done = true;
  parts.clear();
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (op != ncclAvg) return ncclInvalidArgument;
  return add(
      {comm, static_cast<const float*>(sendbuff), static_cast<float*>(recvbuff), count, stream, -1},
      datatype);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return add({comm, static_cast<const float*>(sendbuff), static_cast<float*>(recvbuff), count,
              stream, root},
             datatype);
}
