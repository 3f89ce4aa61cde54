add_executable(fuzzer exercise.cc fuzzer.cc mutate.cc ../support/testing.cc)
target_include_directories(fuzzer PRIVATE ..)
target_link_libraries(fuzzer PRIVATE pullback_objects GTest::gmock)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
