# The test programs and benchmarks beyond each module's own.

# These tests run and differentiate what they build.
target_link_libraries(ops_test PRIVATE proa_compiler)
target_link_libraries(distributed_test PRIVATE proa_compiler)
target_link_libraries(nn_test PRIVATE proa_programs)

add_subdirectory(tests/engine/device/cuda)
proa_test(engine/device/races proa_check)

# The code that threads share, instrumented, over the ordinary build of the rest.
proa_sources(scheduling src/generate)
add_executable(scheduler_threads EXCLUDE_FROM_ALL
  ${scheduling} src/core/threads.cpp tests/generate/engine_test.cpp)
target_include_directories(scheduler_threads PRIVATE tests)
target_compile_definitions(scheduler_threads PRIVATE PROA_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_compile_options(scheduler_threads PRIVATE -fsanitize=thread -O0 -g1)
target_link_options(scheduler_threads PRIVATE -fsanitize=thread)
target_link_libraries(scheduler_threads PRIVATE proa_models GTest::gmock GTest::gtest_main)

proa_test(fuzz proa_serve)
# The server's parsers are compiled alone here, since its library would bring the whole engine.
proa_sources(server_parsers src/generate/grammar)
add_executable(proa_fuzz EXCLUDE_FROM_ALL tests/libfuzzer/main.cpp tests/fuzz/targets.cpp)
target_sources(proa_fuzz PRIVATE tests/fuzz/server_targets.cpp ${server_parsers}
  src/generate/chat/call_reader.cpp src/generate/chat/reply_reader.cpp src/generate/chat/tool_calls.cpp
  src/apps/serve/fields.cpp src/apps/serve/responses_input.cpp)
target_include_directories(proa_fuzz PRIVATE tests)
target_compile_definitions(proa_fuzz PRIVATE PROA_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(proa_fuzz PRIVATE proa_data proa_weights proa_gguf)
target_link_options(proa_fuzz PRIVATE -fsanitize=fuzzer)

add_executable(proa_bench bench/kernels.cpp)
target_include_directories(proa_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(proa_bench PRIVATE proa_device)
add_executable(proa_bench_passes bench/passes.cpp)
target_link_libraries(proa_bench_passes PRIVATE proa_train)
proa_compile_at(light proa_bench)
proa_compile_at(light proa_bench_passes)
