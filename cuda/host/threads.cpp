// Runs a kernel's threads on the calling thread, block by block. Each has a stack of its own, and runs
// until its next barrier. x86-64 only.
#include <map>
#include <string>
#include <vector>

#include "launch.h"

// Saves the callee-saved registers and the stack pointer, and resumes whoever saved `to`.
extern "C" void switch_stacks(void** from, void* to);
asm(R"(
    .pushsection .text
    .hidden switch_stacks
    .globl switch_stacks
switch_stacks:
    .irp r, rbx, rbp, r12, r13, r14, r15
    push %\r
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp r, r15, r14, r13, r12, rbp, rbx
    pop %\r
    .endr
    ret
    .popsection
)");

namespace emulator {

constexpr size_t STACK_BYTES = (64 << 10) + 64, MOST_THREADS = 1024;

static std::map<std::string, Kernel>& kernels() {
    static std::map<std::string, Kernel> all;
    return all;
}

bool enrol(const char* name, Kernel kernel) { return kernels().emplace(name, kernel).second; }

const Kernel* find(const char* name) {
    const auto found = kernels().find(name);
    return found == kernels().end() ? nullptr : &found->second;
}

static const std::function<void()>* running;
static void *scheduler, *saved[MOST_THREADS];
static bool finished[MOST_THREADS];

static void thread_main() {
    (*running)();
    finished[threadIdx.x] = true;
    __syncthreads();
}

static void run_block() {
    static char* stacks = static_cast<char*>(aligned_alloc(64, STACK_BYTES * MOST_THREADS));
    for (u32 thread = 0; thread < blockDim.x; thread++) {
        void** top = reinterpret_cast<void**>(stacks + STACK_BYTES * (thread + 1));
        top[-2] = reinterpret_cast<void*>(thread_main);
        saved[thread] = top - 8, finished[thread] = false, exchanges[thread] = 0;
    }
    // The order changes at each barrier, so that a missing one shows.
    bool backwards = blockIdx.x % 2;
    for (bool any = true; std::exchange(any, false); backwards = !backwards)
        for (u32 turn = 0; turn < blockDim.x; turn++) {
            threadIdx.x = backwards ? blockDim.x - 1 - turn : turn;
            if (finished[threadIdx.x]) continue;
            switch_stacks(&scheduler, saved[threadIdx.x]);
            any = true;
        }
}

void launch(const std::function<void()>& thread, Place grid, u32 threads, size_t shared_bytes) {
    std::vector<uint4> shared(shared_bytes / 16, uint4{~0u, ~0u, ~0u, ~0u});
    dynamic_shared = shared.data(), dynamic_shared_bytes = shared_bytes;
    running = &thread, gridDim = grid, blockDim = {threads, 1};
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block();
}

} // namespace emulator

void __syncthreads() { switch_stacks(&emulator::saved[threadIdx.x], emulator::scheduler); }
