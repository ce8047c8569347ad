// The other kernels of G1.
#define F Fp
#define NAMED(name) g1_##name
#include "points.cuh"
#include "reduce.cuh"
