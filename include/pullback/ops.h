// Every family of ops.
#pragma once

// IWYU pragma: begin_exports
#include "pullback/ops/activations.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/convolution.h"
#include "pullback/ops/cumulative.h"
#include "pullback/ops/distance.h"
#include "pullback/ops/dropout.h"
#include "pullback/ops/identity.h"
#include "pullback/ops/index.h"
#include "pullback/ops/linear_algebra.h"
#include "pullback/ops/logic.h"
#include "pullback/ops/losses.h"
#include "pullback/ops/math.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/random.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/rotation.h"
#include "pullback/ops/rounding.h"
#include "pullback/ops/search.h"
#include "pullback/ops/sequence.h"
#include "pullback/ops/shape.h"
#include "pullback/ops/slice.h"
// IWYU pragma: end_exports
