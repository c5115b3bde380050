// The part of CUDA's binary interface that Proa uses, so that it builds without the toolkit. These
// are lists so that tests/engine/device/cuda/abi_test.cpp can hold every entry against the
// toolkit's headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace proa::cuda {

using Handle = void*;
using DevicePointer = unsigned long long;

struct Algorithm {
  std::array<uint64_t, 8> data;
};

struct Heuristic {
  Algorithm algorithm;
  size_t workspace_size;
  int state;
  float waves;
  std::array<int, 4> reserved;
};

#define PROA_CUDA_CONSTANTS(X)                                 \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                               \
  X(CUDA_ERROR_STUB_LIBRARY, 34)                               \
  X(CUDA_ERROR_NO_DEVICE, 100)                                 \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)          \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)          \
  X(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13)                        \
  X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                 \
  X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)           \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)              \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)        \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                         \
  X(CUDA_ERROR_NOT_READY, 600)                                 \
  X(CU_EVENT_DISABLE_TIMING, 2)                                \
  X(CU_STREAM_NON_BLOCKING, 1)                                 \
  X(CUDA_R_32F, 0)                                             \
  X(CUDA_R_16F, 2)                                             \
  X(CUDA_R_8I, 3)                                              \
  X(CUDA_R_32I, 10)                                            \
  X(CUDA_R_8F_E4M3, 28)                                        \
  X(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 17)                  \
  X(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 18)                  \
  X(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 31)                     \
  X(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 32)                     \
  X(CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, 4)                \
  X(CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F, 5)            \
  X(CUDA_R_16BF, 14)                                           \
  X(CUBLAS_STATUS_ALLOC_FAILED, 3)                             \
  X(CUBLAS_OP_N, 0)                                            \
  X(CUBLAS_OP_T, 1)                                            \
  X(CUBLAS_COMPUTE_32I, 72)                                    \
  X(CUBLAS_COMPUTE_32F, 68)                                    \
  X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                            \
  X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                            \
  X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                     \
  X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)            \
  X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)               \
  X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)             \
  X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)

// Enumerations are written as int. A status of 0 is success in all three libraries.
#define PROA_CUDA_DRIVER_FUNCTIONS(X)                                                       \
  X(cuCtxSetCurrent, int(Handle))                                                           \
  X(cuDeviceGet, int(int*, int))                                                            \
  X(cuDeviceGetAttribute, int(int*, int, int))                                              \
  X(cuDeviceGetCount, int(int*))                                                            \
  X(cuDeviceGetName, int(char*, int, int))                                                  \
  X(cuDeviceGetPCIBusId, int(char*, int, int))                                              \
  X(cuDevicePrimaryCtxRetain, int(Handle*, int))                                            \
  X(cuDeviceTotalMem_v2, int(size_t*, int))                                                 \
  X(cuDriverGetVersion, int(int*))                                                          \
  X(cuEventCreate, int(Handle*, unsigned))                                                  \
  X(cuEventQuery, int(Handle))                                                              \
  X(cuEventRecord, int(Handle, Handle))                                                     \
  X(cuFuncSetAttribute, int(Handle, int, int))                                              \
  X(cuGraphDestroy, int(Handle))                                                            \
  X(cuGraphExecDestroy, int(Handle))                                                        \
  X(cuGraphInstantiateWithFlags, int(Handle*, Handle, unsigned long long))                  \
  X(cuGraphLaunch, int(Handle, Handle))                                                     \
  X(cuGetErrorString, int(int, const char**))                                               \
  X(cuInit, int(unsigned))                                                                  \
  X(cuLaunchKernel, int(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                        unsigned, Handle, void**, void**))                                  \
  X(cuMemAlloc_v2, int(DevicePointer*, size_t))                                             \
  X(cuMemFree_v2, int(DevicePointer))                                                       \
  X(cuMemGetInfo_v2, int(size_t*, size_t*))                                                 \
  X(cuMemHostAlloc, int(void**, size_t, unsigned))                                          \
  X(cuMemcpyDtoDAsync_v2, int(DevicePointer, DevicePointer, size_t, Handle))                \
  X(cuMemcpyDtoHAsync_v2, int(void*, DevicePointer, size_t, Handle))                        \
  X(cuMemcpyHtoDAsync_v2, int(DevicePointer, const void*, size_t, Handle))                  \
  X(cuModuleGetFunction, int(Handle*, Handle, const char*))                                 \
  X(cuModuleLoadData, int(Handle*, const void*))                                            \
  X(cuStreamBeginCapture_v2, int(Handle, int))                                              \
  X(cuStreamEndCapture, int(Handle, Handle*))                                               \
  X(cuStreamCreate, int(Handle*, unsigned))                                                 \
  X(cuStreamSynchronize, int(Handle))                                                       \
  X(cuStreamWaitEvent, int(Handle, Handle, unsigned))

#define PROA_CUDA_COMPILER_FUNCTIONS(X)                                                  \
  X(nvrtcCompileProgram, int(Handle, int, const char* const*))                           \
  X(nvrtcCreateProgram,                                                                  \
    int(Handle*, const char*, const char*, int, const char* const*, const char* const*)) \
  X(nvrtcDestroyProgram, int(Handle*))                                                   \
  X(nvrtcGetCUBIN, int(Handle, char*))                                                   \
  X(nvrtcGetCUBINSize, int(Handle, size_t*))                                             \
  X(nvrtcGetErrorString, const char*(int))                                               \
  X(nvrtcGetNumSupportedArchs, int(int*))                                                \
  X(nvrtcGetPTX, int(Handle, char*))                                                     \
  X(nvrtcGetPTXSize, int(Handle, size_t*))                                               \
  X(nvrtcGetProgramLog, int(Handle, char*))                                              \
  X(nvrtcGetProgramLogSize, int(Handle, size_t*))                                        \
  X(nvrtcGetSupportedArchs, int(int*))                                                   \
  X(nvrtcVersion, int(int*, int*))

#define PROA_CUDA_BLAS_FUNCTIONS(X)                                                         \
  X(cublasLtCreate, int(Handle*))                                                           \
  X(cublasLtGetStatusString, const char*(int))                                              \
  X(cublasLtGetVersion, size_t())                                                           \
  X(cublasLtMatmul,                                                                         \
    int(Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, \
        const void*, Handle, void*, Handle, const Algorithm*, void*, size_t, Handle))       \
  X(cublasLtMatmulAlgoGetHeuristic,                                                         \
    int(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*, int*))     \
  X(cublasLtMatmulDescCreate, int(Handle*, int, int))                                       \
  X(cublasLtMatmulDescDestroy, int(Handle))                                                 \
  X(cublasLtMatmulDescSetAttribute, int(Handle, int, const void*, size_t))                  \
  X(cublasLtMatmulPreferenceCreate, int(Handle*))                                           \
  X(cublasLtMatmulPreferenceDestroy, int(Handle))                                           \
  X(cublasLtMatmulPreferenceSetAttribute, int(Handle, int, const void*, size_t))            \
  X(cublasLtMatrixLayoutCreate, int(Handle*, int, uint64_t, uint64_t, int64_t))             \
  X(cublasLtMatrixLayoutDestroy, int(Handle))                                               \
  X(cublasLtMatrixLayoutSetAttribute, int(Handle, int, const void*, size_t))

#define PROA_CUDA_DEFINE(NAME, VALUE) inline constexpr int32_t NAME = VALUE;
PROA_CUDA_CONSTANTS(PROA_CUDA_DEFINE)
#undef PROA_CUDA_DEFINE

}  // namespace proa::cuda
