// The kernels of G2.
#define F Fp2
#define NAMED(name) g2_##name
#define XYZZ_BLOCKS 4
#ifndef AFFINE_BLOCKS
#define AFFINE_BLOCKS 4
#endif
#include "accumulate.cuh"
#include "points.cuh"
#include "reduce.cuh"
