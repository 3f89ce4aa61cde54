#include <pullback/real.h>

#include <iostream>

template <class T>  // Your model of a vehicle, as it is.
Eigen::Vector3<T> Drive(const Eigen::Vector3<T>& pose, const Eigen::Vector2<T>& command) {
  const T speed = command[0], steering = command[1];
  return pose + 0.1 * speed * Eigen::Vector3<T>(cos(pose[2]), sin(pose[2]), tan(steering) / 2.5);
}

int main() {
  auto model = pullback::CompileJacobians<Eigen::Vector3d, Eigen::Vector2d>(Drive<pullback::Real>);
  if (!model.ok()) return 1;
  auto [next, a, b] = (*model)({0, 0, 0}, {10, 0});  // For a filter or an MPC. It never allocates.
  std::cout << "A =\n" << a << "\nB =\n" << b << '\n';
}
