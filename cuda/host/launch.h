// What the stand-in driver needs of the emulated threads.
#pragma once
#include "../platform.cuh"

namespace emulator {

const Kernel* find(const char* name);

// Runs a whole grid. One thread may call it at a time.
void launch(const std::function<void()>& thread, Place grid, u32 threads, size_t shared_bytes);

} // namespace emulator
