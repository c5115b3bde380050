// A stand-in for NCCL, compiled against its header. It moves nothing, and notes each call.
#include <fmt/core.h>
#include <nccl.h>

#include <deque>

#include "cuda/mock.h"

// NOLINTBEGIN(readability-identifier-naming): these are NCCL's.
struct ncclComm {
  char id;
  int ranks;
};

namespace {

using proa::mock::state;

ncclResult_t note(const std::string& call, const void* buffer, ncclComm_t comm, CUstream stream) {
  if (proa::mock::status_on(stream) != CUDA_SUCCESS) return ncclUnhandledCudaError;
  state().calls.push_back(
      fmt::format("{} in {} on {}", call, comm->id, proa::mock::name_of(stream)));
  state().last_buffer = buffer;
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) {
  return "its text";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  uniqueId->internal[NCCL_UNIQUE_ID_BYTES - 1] = state().next_id++;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  static auto* const all = new std::deque<ncclComm>;
  *comm = &all->emplace_back(ncclComm{commId.internal[NCCL_UNIQUE_ID_BYTES - 1], nranks});
  state().calls.push_back(fmt::format("join {} as {} of {}", (*comm)->id, rank, nranks));
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  state().calls.emplace_back("{");
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  state().calls.emplace_back("}");
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* /*sendbuff*/, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (datatype != ncclFloat32 || op != ncclSum) return ncclInvalidArgument;
  return note(fmt::format("all_reduce {}", count), recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* /*sendbuff*/, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  if (datatype != ncclFloat32 || op != ncclSum) return ncclInvalidArgument;
  return note(fmt::format("reduce_scatter {}", recvcount), recvbuff, comm, stream);
}

ncclResult_t ncclAllGather(const void* /*sendbuff*/, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  if (datatype != ncclUint8) return ncclInvalidArgument;
  return note(fmt::format("all_gather {}", sendcount), recvbuff, comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  if (datatype != ncclUint8 || peer >= comm->ranks) return ncclInvalidArgument;
  return note(fmt::format("send {} to {}", count, peer), sendbuff, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  if (datatype != ncclUint8 || peer >= comm->ranks) return ncclInvalidArgument;
  return note(fmt::format("receive {} from {}", count, peer), recvbuff, comm, stream);
}
// NOLINTEND(readability-identifier-naming)
