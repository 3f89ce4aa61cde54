// All of Pullback's API but pullback/eigen.h.
#pragma once

// IWYU pragma: begin_exports
#include "pullback/autodiff.h"
#include "pullback/call.h"
#include "pullback/custom.h"
#include "pullback/gradient_check.h"
#include "pullback/graph.h"
#include "pullback/io.h"
#include "pullback/layers.h"
#include "pullback/limits.h"
#include "pullback/lora.h"
#include "pullback/ops.h"
#include "pullback/optimizers.h"
#include "pullback/program.h"
#include "pullback/sparse.h"
#include "pullback/train.h"
// IWYU pragma: end_exports
