// Existing `template <class T>` code and Eigen code, traced into a graph with Real for T.
// pullback.h leaves this header out, since Eigen is slow to compile. See docs/existing-code.md.
#pragma once

#include "pullback/real/compile.h"
#include "pullback/real/decompositions.h"
#include "pullback/real/geometry.h"
#include "pullback/real/math.h"
#include "pullback/real/matrix.h"
#include "pullback/real/scalar.h"
