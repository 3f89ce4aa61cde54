#pragma once

#include <ceres/rotation.h>

// How far from a pixel a point appears. It is an ordinary functor for Ceres's AutoDiffCostFunction,
// except that the type of its data is a parameter, so that one compile can serve every pixel.
template <class Pixel = double>
struct Reprojection {
  // A camera is a rotation vector, a translation, a focal length and two radial distortions.
  template <class T>
  bool operator()(const T* camera, const T* point, T* residuals) const {
    T seen[3];
    ceres::AngleAxisRotatePoint(camera, point, seen);
    const T depth = seen[2] + camera[5];
    const T x = (seen[0] + camera[3]) / depth;
    const T y = (seen[1] + camera[4]) / depth;
    const T r2 = x * x + y * y;
    const T scale = camera[6] * (1.0 + r2 * (camera[7] + camera[8] * r2));
    residuals[0] = scale * x - u;
    residuals[1] = scale * y - v;
    return true;
  }

  Pixel u;
  Pixel v;
};

// The same with the pixel as an argument, as CeresCost::WithData calls it.
inline constexpr auto kReprojection = []<class T>(const T* camera, const T* point, const T* pixel,
                                                  T* residuals) {
  return Reprojection<T>{pixel[0], pixel[1]}(camera, point, residuals);
};
