# A user's C++ project.
cmake_minimum_required(VERSION 3.16)
project(program CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(PkgConfig REQUIRED)
pkg_check_modules(tgraph REQUIRED IMPORTED_TARGET tgraph tgraph-text)

configure_file(program.c program.cpp COPYONLY)
add_executable(program ${CMAKE_BINARY_DIR}/program.cpp)
target_compile_options(program PRIVATE -Wall -Wextra -Werror)
target_link_libraries(program PkgConfig::tgraph)
