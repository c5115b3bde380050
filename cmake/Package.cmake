# The C++ package: one shared library, its headers, and what find_package(proa) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(proa_shared SHARED ${PROJECT_BINARY_DIR}/generated/empty.cpp)
foreach(objects proa_core hot_core hot_graph proa_transforms proa_array proa_programs proa_nn
                proa_api)
  target_sources(proa_shared PRIVATE $<TARGET_OBJECTS:${objects}>)
endforeach()
target_link_libraries(proa_shared PRIVATE proa_api)
target_link_options(proa_shared PRIVATE LINKER:--no-undefined)
target_compile_features(proa_shared PUBLIC cxx_std_20)
target_include_directories(proa_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Source stays compatible from release to release; binaries are built again.
set_target_properties(proa_shared PROPERTIES OUTPUT_NAME proa EXPORT_NAME proa
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/proa)
write_basic_package_version_file(proaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS proa_shared EXPORT proa)
install(EXPORT proa NAMESPACE proa:: FILE proaConfig.cmake DESTINATION ${config_folder})
install(FILES ${PROJECT_BINARY_DIR}/proaConfigVersion.cmake DESTINATION ${config_folder})
install(DIRECTORY include/proa TYPE INCLUDE)
