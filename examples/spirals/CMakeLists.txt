cmake_minimum_required(VERSION 3.25)
project(spirals CXX)

find_package(proa REQUIRED)

add_executable(spirals spirals.cpp)
target_link_libraries(spirals PRIVATE proa::proa)
