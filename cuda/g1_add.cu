// The additions in G1, where most of a proof's time goes.
#define F Fp
#define NAMED(name) g1_##name
#define ADD_BLOCKS 3
#include "accumulate.cuh"
