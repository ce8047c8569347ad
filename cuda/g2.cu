// The kernels of G2.
#define F Fp2
#define NAMED(name) g2_##name
#define XYZZ_BLOCKS 4
#define AFFINE_BLOCKS 4
#include "accumulate.cuh"
#include "points.cuh"
#include "reduce.cuh"
