// A stand-in for libcuda.so.1 that runs the kernels on the host, so that the whole CUDA backend can be
// tested without a card. It has the calls that the backend makes. Queued work is done as late as it may be,
// when somebody waits for it, so that a missing wait gives a wrong result.
// It misses only the PTX of carry.cuh, and races between a kernel's threads.
//
// There is one card, or one for each digit of CUDA_VISIBLE_DEVICES, all in one memory. For tests:
//   EMULATOR_BUSY=N   the card with that digit refuses a context
//   EMULATOR_OLD=N    the card with that digit is from before Turing
//   EMULATOR_DRIVER=N the driver has that version, such as 12040
//   EMULATOR_SHARED=N a block can have N bytes of shared memory
//   EMULATOR_MEMORY=N the card has N bytes for the backend, instead of 16 GiB
//   EMULATOR_LEFT=N   after the first question about memory, another process takes all but N bytes
//   EMULATOR_LOST=1   the first launch fails, and so does every later launch, allocation or question about memory
#include <stdio.h>
#include <sys/mman.h>

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "launch.h"

using Clock = std::chrono::steady_clock;

enum Status { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, UNAVAILABLE = 46, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_READY = 600, LAUNCH_TIMEOUT = 702, LAUNCH_FAILED = 719 };
static const size_t MEMORY = getenv("EMULATOR_MEMORY") ? strtoull(getenv("EMULATOR_MEMORY"), nullptr, 10) : size_t(16) << 30;
constexpr size_t PAGE = 4096;
constexpr u32 MULTIPROCESSORS = 2;
// As in src/backend/cuda/plan/budget.rs: memory that shows as free, and that the driver takes for itself.
constexpr size_t DRIVER = 256 << 20;
constexpr int MOST_THREADS = 0, MULTIPROCESSOR_COUNT = 16, PCI_BUS = 33, CAPABILITY_MAJOR = 75, MOST_SHARED_MEMORY = 97;

struct Stream {
    std::deque<std::function<void()>> queue;

    void step() { queue.front()(), queue.pop_front(); }
    void drain() {
        while (!queue.empty()) step();
    }
};

// The last recording of an event, which names its stream until that has reached it.
struct Mark {
    Stream* pending;
    Clock::time_point time;
};
using Event = std::shared_ptr<Mark>;

static std::mutex card;
static std::set<Stream*> streams;
static std::map<char*, size_t> allocations;
static size_t allocated, room = MEMORY;
static bool is_lost;
static thread_local void* context;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Whether a range lies in one allocation.
static bool on_card(char* start, size_t bytes) {
    auto found = allocations.upper_bound(start);
    return found != allocations.begin() && (--found, start + bytes <= found->first + found->second);
}

static int copy(char* device, void* to, const void* from, size_t bytes, Stream* stream) {
    std::lock_guard<std::mutex> lock(card);
    if (!on_card(device, bytes)) return INVALID_VALUE;
    stream->queue.push_back([=] { memcpy(to, from, bytes); });
    return OK;
}

static std::string visible() {
    const char* list = getenv("CUDA_VISIBLE_DEVICES");
    std::string digits;
    for (char c : std::string(list ? list : "0"))
        if (c != ',') digits += c;
    return digits;
}

// As on an H100, unless a test asks for another card's.
static u32 most_shared() {
    const char* bytes = getenv("EMULATOR_SHARED");
    return bytes ? atoi(bytes) : 227 << 10;
}

// Whether a launch multiplies more points by scalars than a real multiprocessor does in a fifth of a second. That is a tenth
// of what a display's watchdog allows.
static bool nears_watchdog(const emulator::Kernel* kernel, size_t threads) {
    const auto is = [&](const char* name) { return kernel == emulator::find(name); };
    return threads * (is("g1_quartets") ? 4 : is("g1_butterflies") || is("g1_scale")) > 24576 * MULTIPROCESSORS;
}

static int handle(void** out) { return *out = &card, OK; }

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned) { return visible().empty() ? NO_DEVICE : OK; }
int cuDriverGetVersion(int* version) { return *version = getenv("EMULATOR_DRIVER") ? atoi(getenv("EMULATOR_DRIVER")) : 13000, OK; }
int cuGetErrorString(int, const char** text) { return *text = "the emulator refused", OK; }
int cuDeviceGetCount(int* count) { return *count = visible().size(), OK; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, OK; }
int cuDeviceGetName(char* name, int length, int device) { return snprintf(name, length, "host emulator %c", visible()[device]), OK; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
    const char* old = getenv("EMULATOR_OLD");
    if (attribute == CAPABILITY_MAJOR) return *value = old && *old == visible()[device] ? 6 : 9, OK;
    if (attribute == PCI_BUS) return *value = visible()[device] - '0', OK;
    return *value = attribute == MULTIPROCESSOR_COUNT ? MULTIPROCESSORS : attribute == MOST_SHARED_MEMORY ? most_shared() : 0, OK;
}
int cuDevicePrimaryCtxRetain(void** out, int device) {
    const char* busy = getenv("EMULATOR_BUSY");
    return busy && *busy == visible()[device] ? UNAVAILABLE : handle(out);
}
int cuDevicePrimaryCtxRelease_v2(int) { return OK; }
int cuCtxSetCurrent(void* current) { return context = current, OK; }

int cuModuleLoadData(void** module, const void*) { return handle(module); }
int cuModuleUnload(void*) { return OK; }
int cuModuleGetFunction(const emulator::Kernel** kernel, void*, const char* name) {
    return (*kernel = emulator::find(name)) ? OK : NOT_FOUND;
}
int cuFuncGetAttribute(int* value, int attribute, const emulator::Kernel* kernel) {
    return *value = attribute == MOST_THREADS ? kernel->most_threads : 0, OK;
}
int cuFuncSetAttribute(void*, int, int) { return OK; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, size_t) { return *blocks = 1, OK; }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    std::lock_guard<std::mutex> lock(card);
    if (is_lost) return LAUNCH_FAILED;
    *free = room - allocated + DRIVER, *total = MEMORY + DRIVER;
    if (const char* left = getenv("EMULATOR_LEFT")) room = strtoull(left, nullptr, 10);
    return OK;
}

// New memory holds rubbish, and ends at a page that faults.
int cuMemAlloc_v2(char** out, size_t bytes) {
    std::lock_guard<std::mutex> lock(card);
    if (!context) return INVALID_CONTEXT;
    if (is_lost) return LAUNCH_FAILED;
    if (bytes > room - allocated) return OUT_OF_MEMORY;
    const size_t usable = round_up(bytes, PAGE);
    char* pages = static_cast<char*>(mmap(nullptr, usable + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (pages == MAP_FAILED || mprotect(pages, usable, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    memset(pages, 0x5a, usable);
    allocations[*out = pages + usable - round_up(bytes, 32)] = bytes, allocated += bytes;
    return OK;
}

int cuMemFree_v2(char* start) {
    std::lock_guard<std::mutex> lock(card);
    for (Stream* stream : streams) stream->drain();
    const size_t bytes = allocations.at(start);
    munmap(start - reinterpret_cast<size_t>(start) % PAGE, round_up(bytes, PAGE) + PAGE);
    allocations.erase(start), allocated -= bytes;
    return OK;
}

int cuMemHostRegister_v2(void*, size_t, unsigned) { return context ? OK : INVALID_CONTEXT; }
int cuMemHostUnregister(void*) { return OK; }
int cuMemcpyHtoDAsync_v2(char* to, const void* from, size_t bytes, Stream* stream) { return copy(to, to, from, bytes, stream); }
int cuMemcpyDtoHAsync_v2(void* to, char* from, size_t bytes, Stream* stream) { return copy(from, to, from, bytes, stream); }

int cuMemsetD32Async(char* to, u32 word, size_t words, Stream* stream) {
    std::lock_guard<std::mutex> lock(card);
    if (!on_card(to, 4 * words)) return INVALID_VALUE;
    stream->queue.push_back([=] { std::fill_n(reinterpret_cast<u32*>(to), words, word); });
    return OK;
}

int cuStreamCreateWithPriority(Stream** stream, unsigned, int) {
    std::lock_guard<std::mutex> lock(card);
    return streams.insert(*stream = new Stream), OK;
}

int cuStreamDestroy_v2(Stream* stream) {
    std::lock_guard<std::mutex> lock(card);
    return stream->drain(), streams.erase(stream), delete stream, OK;
}

int cuEventCreate(Event** event, unsigned) { return *event = new Event(new Mark{}), OK; }
int cuEventDestroy_v2(Event* event) { return delete event, OK; }

int cuEventRecord(Event* event, Stream* stream) {
    std::lock_guard<std::mutex> lock(card);
    const Event mark = *event = std::make_shared<Mark>(Mark{stream, {}});
    return stream->queue.push_back([mark] { *mark = {nullptr, Clock::now()}; }), OK;
}

int cuEventSynchronize(Event* event) {
    std::lock_guard<std::mutex> lock(card);
    while ((*event)->pending) (*event)->pending->step();
    return OK;
}

int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
    std::lock_guard<std::mutex> lock(card);
    stream->queue.push_back([mark = *event] {
        while (mark->pending) mark->pending->step();
    });
    return OK;
}

int cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    std::lock_guard<std::mutex> lock(card);
    if ((*start)->pending || (*end)->pending) return NOT_READY;
    return *milliseconds = std::chrono::duration<float, std::milli>((*end)->time - (*start)->time).count(), OK;
}

int cuLaunchKernel(const emulator::Kernel* kernel, u32 x, u32 y, u32, u32 threads, u32, u32, u32 shared_bytes,
                   Stream* stream, void** arguments, void**) {
    std::lock_guard<std::mutex> lock(card);
    if (!context) return INVALID_CONTEXT;
    if ((is_lost = getenv("EMULATOR_LOST"))) return LAUNCH_FAILED;
    if (threads != kernel->most_threads || !x || !y || y > 65535) return INVALID_VALUE;
    if (shared_bytes > most_shared()) return INVALID_VALUE;
    if (nears_watchdog(kernel, size_t(x) * y * threads)) return LAUNCH_TIMEOUT;
    stream->queue.push_back([=, thread = kernel->bind(arguments)] { emulator::launch(thread, {x, y}, threads, shared_bytes); });
    return OK;
}
}
#pragma GCC visibility pop
