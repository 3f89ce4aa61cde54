# A user's project.
cmake_minimum_required(VERSION 3.25)
project(user CXX)

find_package(pullback 0.1 REQUIRED)
add_executable(quickstart ../../examples/quickstart.cc)
target_link_libraries(quickstart PRIVATE pullback::pullback)

find_package(Ceres QUIET)
if(Ceres_FOUND)
  add_executable(bundle_adjustment ../../examples/bundle_adjustment.cc)
  target_link_libraries(bundle_adjustment PRIVATE pullback::pullback Ceres::ceres)
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(ipopt QUIET IMPORTED_TARGET ipopt)
if(ipopt_FOUND)
  add_executable(cart_pole_mpc ../../examples/cart_pole_mpc.cc)
  target_link_libraries(cart_pole_mpc PRIVATE pullback::pullback PkgConfig::ipopt)
endif()
