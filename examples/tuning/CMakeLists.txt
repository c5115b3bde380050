cmake_minimum_required(VERSION 3.25)
project(tuning CXX)

find_package(proa REQUIRED)

add_executable(tuning tuning.cpp)
target_link_libraries(tuning PRIVATE proa::proa)
