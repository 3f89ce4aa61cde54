find_package(ZLIB REQUIRED)

function(add_example name)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE pullback::pullback ${ARGN})
endfunction()

add_library(fashion_mnist STATIC fashion_mnist/dataset.cc fashion_mnist/training.cc)
target_link_libraries(fashion_mnist PUBLIC pullback::pullback PRIVATE ZLIB::ZLIB)

add_example(quickstart)
add_example(load_text_graph)
add_example(check_gradients)
add_example(fashion_mlp fashion_mnist)
add_example(fashion_cnn fashion_mnist)
add_example(fit_ode)
add_example(newton Eigen3::Eigen)
add_example(pinn)
add_example(option_greeks)
