# A user's project.
cmake_minimum_required(VERSION 3.25)
project(user CXX)

find_package(pullback 0.1 REQUIRED)
add_executable(quickstart ../../examples/quickstart.cc)
target_link_libraries(quickstart PRIVATE pullback::pullback)
