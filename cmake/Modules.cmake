# Functions that turn a folder of src/ into a library and the same folder of tests/ into a program.

# Lists the C++ sources under a folder. A *_module folder is a shared library of its own.
function(proa_sources result folder)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  list(FILTER found EXCLUDE REGEX "_module/[^/]*$")
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Compiles each folder of a target as one unit, so that shared headers and templates are compiled once.
# The files of a folder therefore share their anonymous namespace.
function(proa_unity_build target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PROA_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    # Highway compiles a kernel file once for each instruction set, by including it again.
    file(STRINGS ${source} includes_itself REGEX "HWY_TARGET_INCLUDE" LIMIT_COUNT 1)
    if(includes_itself)
      set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    else()
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# Precompiles headers for the targets of one optimization level, which must agree on their flags.
function(proa_precompile level flag)
  add_library(precompiled_${level} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/generated/empty.cpp)
  target_link_libraries(precompiled_${level} PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
  target_compile_options(precompiled_${level} PRIVATE ${flag})
  target_precompile_headers(precompiled_${level} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h ${ARGN})
endfunction()

function(proa_compile_at level target)
  get_target_property(flags precompiled_${level} COMPILE_OPTIONS)
  list(GET flags -1 flag)
  target_compile_options(${target} PRIVATE ${flag})
  target_precompile_headers(${target} REUSE_FROM precompiled_${level})
  proa_unity_build(${target})
endfunction()

# Makes the test program for tests/FOLDER, if that has sources.
function(proa_test folder library)
  proa_sources(tests tests/${folder})
  list(FILTER tests EXCLUDE REGEX "/tests/${folder}/(cuda|races)/")  # Each has its own drivers.
  if(NOT PROA_TESTS OR NOT tests)
    return()
  endif()
  cmake_path(GET folder FILENAME name)
  add_executable(${name}_test ${tests})
  proa_compile_as_test(${name}_test)
  target_link_libraries(${name}_test PRIVATE ${library} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test)
  # The expected values are float32's, on any processor.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT PROA_CPU_BF16=0)
endfunction()

function(proa_compile_as_test target)
  proa_compile_at(tests ${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${target} PRIVATE PROA_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  target_link_libraries(${target} PRIVATE GTest::gmock)
endfunction()

# proa_module(FOLDER [USES folder...] [LINKS library...] [OPTIMIZE regex] [SELF_REGISTERING])
#
# Makes the library proa_NAME from src/FOLDER, where NAME is the folder's last part. Its files may
# include only those of the modules that it USES, directly or not, and the build fails otherwise.
# Most code only builds graphs and reads settings, so only the files that match OPTIMIZE get -O2.
# A SELF_REGISTERING module has files that enter ops or kernels in a table as the program starts.
# Nothing may refer to such a file, so the module is linked whole.
function(proa_module folder)
  cmake_parse_arguments(PARSE_ARGV 1 given "SELF_REGISTERING" "OPTIMIZE" "USES;LINKS")
  cmake_path(GET folder FILENAME name)
  proa_sources(sources src/${folder})
  set(hot ${sources})
  list(FILTER hot INCLUDE REGEX "/src/${folder}/(${given_OPTIMIZE})(\\.cpp)$")
  list(REMOVE_ITEM sources ${hot})
  add_library(proa_${name} STATIC ${sources})
  target_link_libraries(proa_${name} PUBLIC ${given_LINKS})
  if(given_SELF_REGISTERING)
    target_link_options(proa_${name} INTERFACE
      "LINKER:--whole-archive,$<TARGET_FILE:proa_${name}>,--no-whole-archive")
  endif()
  if(sources)
    proa_compile_at(light proa_${name})
  endif()
  if(hot)
    add_library(hot_${name} OBJECT ${hot})
    foreach(setting INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
      set_property(TARGET hot_${name} PROPERTY ${setting} $<TARGET_PROPERTY:proa_${name},${setting}>)
    endforeach()
    proa_compile_at(fast hot_${name})
    target_sources(proa_${name} PRIVATE $<TARGET_OBJECTS:hot_${name}>)
  endif()

  set(visible ${folder})
  foreach(used ${given_USES})
    cmake_path(GET used FILENAME used_name)
    get_target_property(theirs proa_${used_name} PROA_VISIBLE)  # Fails for a module that comes later.
    list(APPEND visible ${theirs})
    target_link_libraries(proa_${name} PUBLIC proa_${used_name})
  endforeach()
  list(REMOVE_DUPLICATES visible)
  set_target_properties(proa_${name} PROPERTIES PROA_VISIBLE "${visible}")
  list(JOIN visible "|" visible)
  add_custom_command(TARGET proa_${name} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DMODULE=${folder} -DVISIBLE=${visible}
            -P ${PROJECT_SOURCE_DIR}/cmake/scripts/CheckIncludes.cmake)

  proa_test(${folder} proa_${name})
endfunction()

# Writes generated/OUTPUT with cmake/scripts/SCRIPT.cmake whenever a file in the folders changes.
function(proa_generate target output script)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0/*" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE inputs CONFIGURE_DEPENDS ${patterns})
  set(script ${PROJECT_SOURCE_DIR}/cmake/scripts/${script}.cmake)
  add_custom_command(OUTPUT generated/${output} DEPENDS ${inputs} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DINPUTS=${inputs}" -DOUTPUT=generated/${output} -P ${script})
  target_sources(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated/${output})
endfunction()

# Writes generated/OUTPUT with a line MACRO(folder, "name", identifier) for each source in FOLDERS.
# Families and objectives are found in this way, so that adding one is adding one file.
function(proa_list_files output macro folders)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folders}/*.cpp)
  foreach(source ${sources})
    string(REGEX MATCH "([^/]*)/([^/]*)\\.cpp$" _ ${source})
    string(MAKE_C_IDENTIFIER ${CMAKE_MATCH_2} identifier)
    string(APPEND lines "${macro}(${CMAKE_MATCH_1}, \"${CMAKE_MATCH_2}\", ${identifier})\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${output} CONTENT "${lines}")
endfunction()
