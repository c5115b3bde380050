cmake_minimum_required(VERSION 3.25)
project(proa VERSION 0.1.0 LANGUAGES CXX)

option(PROA_TESTS "Build the tests and benchmarks" ON)
option(PROA_PYTHON "Build the Python package, which needs nanobind" OFF)
option(PROA_UNITY "Compile each folder as one unit" ON)
option(PROA_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(PROA_FUZZ "Instrument the code for libFuzzer, which needs Clang" OFF)

if(SKBUILD)  # pip does what `make` would.
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/install-packages.sh build COMMAND_ERROR_IS_FATAL ANY)
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Modules.cmake)

file(CONFIGURE OUTPUT generated/empty.cpp CONTENT "")
proa_precompile(fast $<$<CONFIG:Release>:-O2>)
proa_precompile(light $<$<CONFIG:Release>:-O1>)
if(PROA_TESTS)
  proa_precompile(tests -O0 <gmock/gmock.h>)
  target_link_libraries(precompiled_tests PUBLIC GTest::gmock)
endif()

# The layers, from the bottom up.
proa_module(core LINKS fmt::fmt nlohmann_json::nlohmann_json Threads::Threads PkgConfig::xxhash
                                PkgConfig::utf8proc OpenSSL::Crypto ${CMAKE_DL_LIBS}
                               OPTIMIZE "threads|unicode|buffer|host_memory|checksum|base64|json")
proa_module(engine/graph       USES core OPTIMIZE ".*")
proa_module(engine/ops         USES engine/graph SELF_REGISTERING)
proa_module(engine/autodiff    USES engine/ops SELF_REGISTERING)
proa_module(engine/device      USES engine/autodiff LINKS PkgConfig::hwy OPTIMIZE "cpu/.*" SELF_REGISTERING)
proa_module(engine/distributed USES engine/device OPTIMIZE "kernels")
proa_module(engine/compiler    USES engine/distributed OPTIMIZE ".*")
proa_module(engine/check       USES engine/compiler)
proa_module(engine/transforms  USES engine/compiler)
proa_module(engine/array       USES engine/transforms engine/check)
proa_module(io/weights         USES core LINKS PkgConfig::zip OPTIMIZE "finite|rewrite")
proa_module(io/gguf            USES core OPTIMIZE "encode|decode")
proa_module(io/programs        USES engine/transforms io/weights)
proa_module(io/tables          USES core LINKS PkgConfig::zlib PkgConfig::zstd PkgConfig::xlsx OPTIMIZE ".*")
proa_module(io/hub             USES io/weights io/gguf io/tables LINKS CURL::libcurl OpenSSL::Crypto)
proa_module(io/media           USES core LINKS PkgConfig::images OPTIMIZE ".*")
proa_module(text               USES core LINKS PkgConfig::pcre2 ${SIMDJSON} OPTIMIZE "tokenizer/.*")
proa_module(nn                 USES engine/array)
proa_module(data               USES text io/tables io/media)
proa_module(models             USES nn data io/hub OPTIMIZE "quantize|stored|packed|gguf/.*")
proa_module(generate           USES models OPTIMIZE "sampler|grammar/(grammar|format|patterns|set_reader)")
proa_module(score              USES generate OPTIMIZE "overlap")
proa_module(recipe             USES engine/distributed LINKS PkgConfig::yaml)
proa_module(train              USES score recipe OPTIMIZE "checkpoint/tensor_files")
proa_module(convert            USES models recipe io/programs
                               OPTIMIZE "rounding|blend|quantized_tensors|fidelity")
proa_module(prune              USES convert train)
proa_module(api                USES convert train)
proa_module(apps/serve         USES api LINKS PkgConfig::microhttpd)
proa_module(apps/extract       USES api)
proa_module(apps/auto          USES train)
proa_module(apps/studio        USES apps/serve apps/auto)
proa_module(apps/cli           USES apps/extract apps/studio prune LINKS CLI11::CLI11 PkgConfig::edit)

target_include_directories(proa_core PUBLIC
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/generated)

proa_list_files(families.inc PROA_FAMILY src/models/families/*)
proa_list_files(objectives.inc PROA_OBJECTIVE src/train/objectives)
proa_generate(proa_studio web_files.inc Embed src/apps/studio/web)
# Cached tokens are keyed by the code that made them too.
proa_generate(proa_data reader_checksum.cpp Checksum src/core src/data src/text src/io/tables src/io/media)

# MPI is loaded at run time, so only its header is needed.
target_include_directories(proa_distributed SYSTEM PRIVATE ${mpi_INCLUDEDIR})

# Tiles keep vectors in arrays, which needs a length known at compile time.
target_compile_definitions(proa_device PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
# On Arm that leaves NEON alone. Highway 1.0 would still dispatch to it, and ask for the cryptography
# extension, unless it is told that the processor cannot be queried.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_compile_definitions(proa_device PUBLIC TOOLCHAIN_MISS_SYS_AUXV_H)
endif()

add_executable(proa ${PROJECT_BINARY_DIR}/generated/empty.cpp)
target_link_libraries(proa PRIVATE proa_cli)
install(TARGETS proa)
include(cmake/Parquet.cmake)
include(cmake/Cudnn.cmake)

if(PROA_TESTS)
  include(cmake/Tests.cmake)
endif()

include(cmake/Package.cmake)
if(PROA_PYTHON)
  include(cmake/Python.cmake)
endif()
