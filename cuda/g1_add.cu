// The additions in G1, where most of a proof's time goes.
#ifndef UNSTAGED
#define STAGED
#endif
#define F Fp
#define NAMED(name) g1_##name
#ifndef ADD_BLOCKS
#define ADD_BLOCKS 3
#endif
#ifndef AFFINE_BLOCKS
#define AFFINE_BLOCKS 3
#endif
#include "accumulate.cuh"
